"""Where the records of each release are kept."""

import tomllib
from pathlib import Path

RECORDS = Path(__file__).parent / "records"
COMMAND = "make release-records"

SURFACE, STORE, CONTENTS = "surface.txt", "store.tar.gz", "store.json"


def this_version():
    project = Path(__file__).parents[2] / "pyproject.toml"
    return tomllib.loads(project.read_text("utf-8"))["project"]["version"]


def recorded(records=RECORDS):
    return sorted(folder for folder in records.glob("*") if folder.is_dir())
