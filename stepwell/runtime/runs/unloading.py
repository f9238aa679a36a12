"""Freeing the code and files of versions that this process has imported, and is done with."""

import asyncio
import gc
import time

from stepwell.core.errors import ConflictError, NotFoundError
from stepwell.graphs.journal import reflection
from stepwell.graphs.journal.kinds import effects
from stepwell.graphs.loading.importing import unload
from stepwell.skills.library.store import Library

IDLE_SECONDS = 600
_SUPERSEDED_KEPT = 4
_AGAIN_SECONDS = 60

_last_used: dict[str, float] = {}
_still_held_at: dict[str, float] = {}


def note_use(digest: str) -> None:
    _last_used[digest] = time.monotonic()
    _still_held_at.pop(digest, None)


async def unwanted(library: Library, quiet_seconds: float) -> list[str]:
    """Of those unused for that long: the retired ones, and any that newer ones have replaced.

    The few of the latter that were used last stay for a while, since their runs may yet resume.
    """
    found, superseded, now = [], 0, time.monotonic()
    for digest, used_at in sorted(_last_used.copy().items(), key=lambda it: -it[1]):
        is_put_off = now < _still_held_at.get(digest, -_AGAIN_SECONDS) + _AGAIN_SECONDS
        if now < used_at + quiet_seconds or is_put_off:
            continue
        try:
            status = (await library.version(digest)).status
        except (ConflictError, NotFoundError):
            status = "retired"
        if status in ("live", "canary"):
            continue
        superseded += status != "retired"
        if status == "retired" or superseded > _SUPERSEDED_KEPT or now > used_at + IDLE_SECONDS:
            found.append(digest)
    return found


async def free(digests: list[str]) -> None:
    """Those that nothing refers to any more. So a request or a step that lingers keeps its own."""
    if not digests:
        return
    gc.collect()  # What refers to a version is full of cycles.
    for digest in digests:
        used_at = _last_used.get(digest)
        if not await asyncio.to_thread(unload, digest, _forget):
            _still_held_at[digest] = time.monotonic()
        elif _last_used.get(digest) == used_at:
            _last_used.pop(digest, None)
            _still_held_at.pop(digest, None)
    gc.collect()


def _forget(package: str) -> None:
    effects.forget_package(package)
    reflection.forget_modules()
