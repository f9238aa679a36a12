"""What Stepwell writes and ships passes `skills-ref`, the format's reference validator."""

import tempfile
from pathlib import Path

import pytest
import skills_ref
from hypothesis import example, given
from hypothesis import strategies as st

from stepwell import SkillError
from stepwell.skills.reading.document import render_document
from stepwell.skills.reading.folder import read_skill
from stepwell.skills.reading.names import portable
from tests.support import manual
from tests.support.skill_folders import write

ROOT = Path(__file__).parents[3]
SIGNS = st.lists(st.sampled_from([*"\n :-[]{}'\"#&*!|>?\t_.aÉ", "---"])).map("".join)
TEXT = st.text() | SIGNS


@given(name=TEXT.filter(portable), description=TEXT, instructions=TEXT)
@example(name="PDF_Tools v1.2 " * 9, description="when: it --- fails " * 99, instructions="---")
@example(name="no", description="", instructions="")
@example(name="1", description="", instructions="")
def test_any_document_that_we_write_is_valid_and_reads_the_same_to_both(
    name, description, instructions
):
    text = render_document(name, f"Use {description}", instructions)
    with tempfile.TemporaryDirectory() as root:
        folder = write(Path(root, portable(name)), {"SKILL.md": text.encode()})
        assert skills_ref.validate(folder) == []
        theirs, ours = skills_ref.read_properties(folder), read_skill(folder)
    assert (ours.name, ours.description, ours.warnings) == (theirs.name, theirs.description, ())


@pytest.mark.parametrize(("name", "description"), [("_?", "Fix it."), ("deploy", " \n")])
def test_document_is_not_written_without_a_name_and_a_description(name, description):
    with pytest.raises(SkillError, match="needs a name"):
        render_document(name, description, "")


def test_every_skill_in_the_package_the_examples_and_the_manual_is_valid(tmp_path):
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        files = {each.file: each.text for each in manual.examples(page) if each.file}
        write(tmp_path / page.stem, files)
    roots = (ROOT / "stepwell", ROOT / "examples", tmp_path)
    folders = [file.parent for root in roots for file in root.rglob("SKILL.md")]
    assert folders
    assert {folder: skills_ref.validate(folder) for folder in folders} == {f: [] for f in folders}
