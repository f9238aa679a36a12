"""Which of a folder's files belong to a skill."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from stepwell.core.errors import SkillError

MAX_FILES = 2000
MAX_BYTES = 32 * 1024 * 1024

_CACHES = {"__pycache__", "node_modules", "__MACOSX", "Thumbs.db", "desktop.ini"}
_CACHE_ENDINGS = (".pyc", ".pyo", ".egg-info")
_EDITORS_OWN = re.compile(r"#.*#|.*(~|\.swp|\.crswap|___jb_(tmp|old)___)")


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, without dotfiles, caches and virtual environments."""
    paths = (folder / name for name in sorted(os.listdir(folder)) if not is_ignored(name))  # noqa: PTH208
    return [path for path in paths if not os.path.exists(path / "pyvenv.cfg")]  # noqa: PTH110


def read_files(root: Path, warnings: list[str]) -> dict[str, bytes]:
    """The skill's files, by their paths below `root`."""
    files: dict[str, bytes] = {}
    room = MAX_BYTES
    try:
        for path in walk(root, warnings):
            name = path.relative_to(root).as_posix()
            room -= path.stat().st_size
            if room < 0 or len(files) == MAX_FILES:
                raise SkillError(
                    f"A skill holds at most {MAX_FILES:,} files and {MAX_BYTES >> 20} MiB, and "
                    f"{name} is past that.",
                    "Move data out of the folder; documents belong in a collection (`stepwell "
                    "knowledge ingest`).",
                )
            files[name] = path.read_bytes()
    except OSError as error:
        raise SkillError(
            f"Cannot read {error.filename}: {error.strerror}.", "Fix its permissions or remove it."
        ) from None
    return files


def walk(root: Path, warnings: list[str]) -> Iterator[Path]:
    """Regular files below `root`. A link counts only if it leads to something that is kept."""
    real_root = root.resolve()
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, (real_root,))]
    while pending:
        folder, ancestors = pending.pop()
        for path in entries(folder):
            if path.is_symlink() and not _stays_inside(path, real_root, ancestors):
                warnings.append(
                    f"{path.relative_to(root).as_posix()} is left out: it is a link that leaves "
                    "the skill's files, loops or leads nowhere. Copy in what the skill needs."
                )
            elif path.is_dir():
                pending.append((path, (*ancestors, path.resolve())))
            elif path.is_file():
                yield path


def is_ignored(name: str) -> bool:
    is_cache = name in _CACHES or name.endswith(_CACHE_ENDINGS)
    return name.startswith(".") or is_cache or bool(_EDITORS_OWN.fullmatch(name))


def _stays_inside(link: Path, root: Path, ancestors: tuple[Path, ...]) -> bool:
    target = Path(os.path.realpath(link))
    return (
        target.is_relative_to(root)
        and target.exists()
        and target not in ancestors
        and not any(map(is_ignored, target.relative_to(root).parts))
    )
