import re
from importlib.metadata import version

import pytest

from docs.write_reference import ROOT, pages
from stepwell.config.settings import Settings


@pytest.fixture(scope="module")
def written():
    return {page.stem: text for page, text in pages().items()}


def test_reference_shows_the_code_as_it_is_now(written):
    stale = [
        name
        for name, text in written.items()
        if (ROOT / f"docs/reference/{name}.md").read_text("utf-8") != text
    ]
    assert stale == [], "Run `make reference`."


def test_every_setting_is_explained(written):
    explained = re.findall(r"^\| `(\w+)` \| .* \| \S.* \|$", written["settings"], re.MULTILINE)
    assert sorted(explained) == sorted(Settings.model_fields)


def test_every_class_of_the_public_surface_has_an_entry(written):
    surface = (ROOT / "tests/releases/records" / version("stepwell") / "surface.txt").read_text()
    public = set(re.findall(r"^python > class (\w+)", surface, re.MULTILINE))
    assert public
    assert public - set(re.findall(r"^### `(\w+)`", written["python"], re.MULTILINE)) == set()
