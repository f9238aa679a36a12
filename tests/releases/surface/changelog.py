"""The upgrade steps in CHANGELOG.md, which make a break of the surface a deliberate one."""

import re

from tests.releases.versions import ROOT, number

_VERSION = re.compile(r"^## (\d+(?:\.\d+)*)\b(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)
_UPGRADING = re.compile(r"^### Upgrading$(.*?)(?=^### |\Z)", re.MULTILINE | re.DOTALL)


def read():
    file = ROOT / "CHANGELOG.md"
    return file.read_text("utf-8") if file.exists() else ""


def named_after(version, changelog):
    """What stands in backticks under "Upgrading" in the sections of later versions."""
    return {
        name.removesuffix("()")
        for later, section in _VERSION.findall(changelog)
        if number(later) > number(version)
        for steps in _UPGRADING.findall(section)
        for name in re.findall(r"`([^`\n]+)`", steps)
    }
