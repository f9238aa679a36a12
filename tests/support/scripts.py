"""Stepwell's Lua scripts, with the stubs that call them."""

import importlib
from functools import cache
from pathlib import Path

import stepwell
from stepwell.db.scripts import SCRIPTS

ROOT = Path(stepwell.__file__).parent


@cache
def all_scripts():
    for path in ROOT.rglob("*.py"):
        if "@script\n" in path.read_text():
            importlib.import_module(".".join(path.relative_to(ROOT.parent).with_suffix("").parts))
    return [script for script in SCRIPTS if script.path.is_relative_to(ROOT)]
