"""Redis's append-only files: mending a torn end, and copying them while Redis writes."""

import mmap
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

_FOLDER = "appendonlydir"
_MANIFEST = "appendonly.aof.manifest"
_COMMAND = re.compile(rb"\*([1-9]\d{0,9})\r\n(?=\$)")
_ARGUMENT = re.compile(rb"\$(\d{1,10})\r\n")


def mend(data: Path) -> None:
    """Set aside what a power cut left after the last whole command, which nobody was promised.

    Redis copes with an end that is short, but not with one of zeros or noise. Damage that whole
    commands follow is left for Redis to refuse: cutting there would lose acknowledged writes.
    """
    names = _listed(_manifest(data))
    newest = data / _FOLDER / names[-1] if names else None
    if newest is None or ".incr." not in newest.name or not newest.exists():
        return
    if not newest.stat().st_size:
        return
    with newest.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            end = _sound_length(log)
            rest = log[end:]
        if rest and not any(_end_of_command(rest, x.start()) for x in _COMMAND.finditer(rest)):
            (data / "torn-end").write_bytes(rest)
            file.truncate(end)
            os.fsync(file.fileno())


def copy(data: Path, target: Path) -> None:
    """Copy the data as it stood at one moment. Any start of the newest file is such a moment."""
    while True:
        shutil.rmtree(target, ignore_errors=True)
        (target / _FOLDER).mkdir(parents=True)
        manifest = _manifest(data)
        (target / _FOLDER / _MANIFEST).write_text(manifest)
        try:
            for name in _listed(manifest):
                shutil.copyfile(data / _FOLDER / name, target / _FOLDER / name)
        except FileNotFoundError:
            if _manifest(data) == manifest:
                raise
        if _manifest(data) == manifest:  # Otherwise Redis has compacted the files meanwhile.
            return


def _manifest(data: Path) -> str:
    with suppress(FileNotFoundError):
        return (data / _FOLDER / _MANIFEST).read_text(errors="replace")
    return ""


def _listed(manifest: str) -> list[str]:
    return re.findall(r"^file ([\w.]+) .*type [bi]\b", manifest, re.MULTILINE)


def _sound_length(log: mmap.mmap) -> int:
    if _end_of_command(log, log.rfind(b"\n*") + 1) == len(log):
        return len(log)  # The usual case, found without reading the whole file.
    position = 0
    while end := _end_of_command(log, position):
        position = end
    return position


def _end_of_command(log: bytes | mmap.mmap, start: int) -> int | None:
    if not (command := _COMMAND.match(log, start)):
        return None
    position = command.end()
    for _ in range(int(command[1])):
        if not (argument := _ARGUMENT.match(log, position)):
            return None
        position = argument.end() + int(argument[1]) + 2
        if log[position - 2 : position] != b"\r\n":
            return None
    return position
