import re
import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def pins_in(name):
    return [Requirement(line) for line in (ROOT / name).read_text().splitlines()]


TORCH = Requirement(re.search(r"TORCH := (.*)", (ROOT / "Makefile").read_text())[1])
PINS = [*pins_in("requirements.lock"), *pins_in("requirements-tune.lock"), TORCH]


def test_plain_install_brings_no_torch():
    assert {"torch", "peft"}.isdisjoint(pin.name for pin in pins_in("requirements.lock"))


def test_lock_file_holds_exact_versions_and_no_addresses():
    assert [pin for pin in PINS if pin.url or not str(pin.specifier).startswith("==")] == []


def test_lock_file_satisfies_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = chain(project["dependencies"], *project["optional-dependencies"].values())
    versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in PINS}
    unmet = [
        str(need)
        for need in map(Requirement, wanted)
        if (name := canonicalize_name(need.name)) not in versions
        or versions[name] not in need.specifier
    ]
    assert unmet == [], "Run `make lock`."
