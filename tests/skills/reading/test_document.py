import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stepwell import SkillError
from stepwell.skills.reading.document import parse_document
from stepwell.skills.reading.finding import find_skills
from stepwell.skills.reading.folder import read_skill
from tests.support.skill_folders import document, write


def read(tmp_path, content, file="SKILL.md", folder="deploy"):
    content = content if isinstance(content, bytes) else content.encode()
    return read_skill(write(tmp_path / folder, {file: content}))


@pytest.mark.parametrize(
    "description",
    [
        "Use when: a deploy fails",
        "Use when it's broken: ship\n  again: twice",
        "[beta] Fix a deploy",
        '"Deploy" means ship',
        "*Fixes* a deploy",
        "`deploy` gone wrong",
        "Use for issue #12 and the like",
        "Triggers:",
    ],
)
def test_description_that_yaml_would_refuse_or_cut_loads_whole_with_a_warning(
    tmp_path, description
):
    skill = read(tmp_path, document("deploy", description, extra="license: MIT\n"))
    assert skill.description == " ".join(description.split())
    assert ["quotes" in warning for warning in skill.warnings] == [True]


def test_unquoted_colon_on_the_line_below_its_key_loads(tmp_path):
    skill = read(tmp_path, document("deploy", "\n  Fix a deploy.\n  Use when: it fails"))
    assert skill.description == "Fix a deploy. Use when: it fails"


@pytest.mark.parametrize(
    "extra",
    [
        "version: 1.10\nauthor: ops\ntags: [a, b]\n",
        "metadata:\n  retries: 3\n  on: true\n  nested: {a: [1, 2]}\n  day: 2024-13-45\n",
        "metadata: just text\n",
        "hooks:\n- a: b\n# A comment\nshared: &x 1\nagain: *x\n",
        "odd: !!python/object/apply:os.getcwd []\n",
    ],
)
def test_extra_fields_and_metadata_of_any_type_load_without_a_warning(tmp_path, extra):
    skill = read(tmp_path, document("deploy", "Fix it.", extra=extra))
    assert (skill.description, skill.warnings) == ("Fix it.", ())


def test_extra_field_that_is_not_yaml_does_not_refuse_the_skill(tmp_path):
    assert read(tmp_path, document("deploy", extra="argument-hint: [pr] [priority]\n")).description


@pytest.mark.parametrize(
    "value",
    [
        "Read Bash(git add:*)",
        "Read, Bash(git add:*)",
        "[Read, 'Bash(git add:*)']",
        "\n  - Read\n  - Bash(git add:*)",
    ],
)
def test_allowed_tools_load_in_every_form_and_grant_nothing(tmp_path, value):
    skill = read(tmp_path, document("deploy", extra=f"allowed-tools: {value}\n"))
    assert skill.allowed_tools == ("Read", "Bash(git add:*)")
    assert skill.manifest.tools == {}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (">\n  Use when: a\n  deploy fails", "Use when: a deploy fails"),
        ("|\n  One\n\n  ---\n  # Two", "One\n\n---\n# Two"),
        ("Before --- after", "Before --- after"),
        ("'It''s: quoted'", "It's: quoted"),
        ("no", "no"),
        ('"\\ud83d\\ude80 Ship"', "\N{ROCKET} Ship"),
    ],
)
def test_block_scalars_and_dashes_inside_a_value_are_kept(tmp_path, written, meant):
    skill = read(tmp_path, document("deploy", written, body="Top\n---\nBottom"))
    assert (skill.description, skill.instructions, skill.warnings) == (
        meant,
        "Top\n---\nBottom",
        (),
    )


def test_name_that_differs_from_the_folder_wins_with_a_warning(tmp_path):
    skill = read(tmp_path, document("ship"))
    assert skill.name == "ship"
    assert "differs from the folder" in skill.warnings[0]


def test_capitals_and_spaces_in_a_name_are_folded_with_a_warning(tmp_path):
    skill = read(tmp_path, document("PDF Tools"), folder="pdf-tools")
    assert skill.name == "pdf-tools"
    assert len(skill.warnings) == 1


def test_missing_name_is_the_folders(tmp_path):
    assert read(tmp_path, "---\ndescription: Fix it.\n---").name == "deploy"


def test_description_over_1024_characters_is_kept_with_a_warning(tmp_path):
    skill = read(tmp_path, document("deploy", "x" * 1500))
    assert len(skill.description) == 1500
    assert "1,024" in skill.warnings[0]


def test_file_name_in_other_capitals_loads_with_a_warning(tmp_path):
    skill = read(tmp_path, document("deploy"), file="SKILL.MD")
    assert list(skill.files) == ["SKILL.md"]
    assert "SKILL.MD" in skill.warnings[0]
    assert [found.name for found in find_skills(tmp_path)] == ["deploy"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, newline):
    texts = {
        "SKILL.md": document("deploy", "Use at the café.", body="One\nTwo"),
        "skill.toml": 'memory = "read"\nexamples = ["un café"]\n',
    }
    files = {name: text.replace("\n", newline).encode(encoding) for name, text in texts.items()}
    skill = read_skill(write(tmp_path / "deploy", files))
    assert (skill.description, skill.instructions) == ("Use at the café.", "One\nTwo")
    assert (skill.manifest.examples, skill.warnings) == (["un café"], ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\nname: deploy\n---\nBody", "no description"),
        ("---\ndescription:\n---\n", "no description"),
        ("---\n---\n", "no description"),
        ("# Only a heading", "no front matter"),
        ("", "no front matter"),
        ("---\ndescription: Fix it.\nBody", "does not end"),
        ("---\nname: [unclosed\ndescription: Fix it.\n---\n", "unreadable at line 2"),
        ("---\n- a\n- b\n---\n", "not a list of fields"),
        ("---\ndescription: " + "[" * 20_000 + "]\n---\n", "unreadable"),
        (bytes(range(256)), "binary|text"),
    ],
    ids=range(10),
)
def test_only_a_missing_description_or_unreadable_front_matter_refuses(tmp_path, content, cause):
    with pytest.raises(SkillError, match=f"deploy.*({cause})"):
        read(tmp_path, content)


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126) | st.just("\n"), min_size=3))
def test_any_description_that_a_yaml_writer_wrote_comes_back(description):
    front = yaml.safe_dump({"description": f"A{description}", "name": "x"}, width=20)
    parsed = parse_document(f"---\n{front}---\n".encode())
    assert (parsed.description, parsed.warnings) == (f"A{description}".strip(), ())


@given(st.lists(st.sampled_from([*"\n :-[]{}'\"#&*!|>?\ta", "description:", "name: "])))
def test_any_front_matter_loads_or_is_refused_as_a_skill_error(parts):
    try:
        assert isinstance(parse_document(f"---\n{''.join(parts)}\n---\n".encode()).name, str)
    except SkillError as error:
        assert "SKILL.md" in str(error)


def test_field_that_repeats_an_alias_past_the_limit_is_refused():
    front = f"a: &a {'x' * 30_000}\ndescription: [{','.join(['*a'] * 10_000)}]"
    with pytest.raises(SkillError, match="repeats an alias"):
        parse_document(f"---\n{front}\n---\n".encode())
