"""Lua scripts, read from `.lua` files.

A script's first line is its `#!lua` header. A line `--include <path>` is replaced by that file,
once, with the path relative to the including file.
"""

import hashlib
import re
from functools import cached_property
from pathlib import Path

_INCLUDE = re.compile(r"^--include (\S+)$", re.MULTILINE)


class Script:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def source(self) -> str:
        return _expand(self.path, seen=set())

    @cached_property
    def is_new_work(self) -> bool:
        """Whether it has no flags, so that a full Redis refuses it. So does an unsafe one."""
        return self.source.startswith("#!lua\n")

    @cached_property
    def metered(self) -> "Script | None":
        """The same script inside `metered.lua`, if it only reads and so can be run again."""
        header, _, body = self.source.partition("\n")
        if "no-writes" not in header:
            return None
        around = Script(Path(__file__).with_name("metered.lua"))
        around.source = f"{header}\n{around.source.replace('--script', body)}"
        return around

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


def _expand(path: Path, seen: set[Path]) -> str:
    path = path.resolve()
    if path in seen:
        return ""
    seen.add(path)
    source = path.read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: _expand(path.parent / include[1], seen), source)
