"""Where the records of each release are kept."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORDS = Path(__file__).parent / "records"
COMMAND = "make release-records"

SURFACE, STORE, CONTENTS = "surface.txt", "store.tar.gz", "store.json"


def this_version():
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def number(version):
    return tuple(map(int, version.split(".")))


def recorded(records=RECORDS):
    return sorted(filter(Path.is_dir, records.glob("*")), key=lambda folder: number(folder.name))
