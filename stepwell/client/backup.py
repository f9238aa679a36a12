"""Backing up and restoring the embedded stores."""

import asyncio
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel
from redis import RedisError

from stepwell.blobs.store import EMBEDDED_FOLDER
from stepwell.client import purging
from stepwell.config.settings import Settings
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from stepwell.db.database import Database
from stepwell.embedded import archive, locks, sparse
from stepwell.embedded.archive import Store
from stepwell.embedded.control import reserved, shut_down, stopped
from stepwell.embedded.home import FOLDER, prepare
from stepwell.embedded.redis import append_log
from stepwell.embedded.redis.server import redis_service
from stepwell.embedded.swap import finish_swap, swap_in

_PURGE_ATTEMPTS = 3
_PREFIX = re.compile(rb"([\w.-]+):\{(?:t\.|deployment\})")


class Backup(BaseModel):
    file: Path
    size: int
    stores: list[Store]
    left_out: list[str]


class Restore(BaseModel):
    created_at: datetime
    stores: list[Store]
    held_runs: int
    replaced: Path | None


def back_up(settings: Settings, file: Path) -> Backup:
    """Copy the embedded stores into `file`. Redis keeps serving; the memory service pauses."""
    home, outside = settings.home.resolve(), _outside_stores(settings)
    stores = [store for store in _COPIERS if store not in outside]
    with _explained(f"back up to {file}"):
        finish_swap(home)
        if not any((home / store).exists() for store in stores):
            advice = " ".join(outside.values()) or "Check the folder you are in, and STEPWELL_HOME."
            raise NotFoundError(f"There is no embedded data in {home} to back up.", advice)
        _check_replaceable(file)
        with _workspace(home) as copies:
            # State first, so that no run in the copy has written a memory that the copy lacks.
            for store in stores:
                _COPIERS[store](settings, copies / store)
            if (copies / EMBEDDED_FOLDER).exists():
                stores.append("blobs")
            archive.write(copies, stores, file.resolve())
        size = file.stat().st_size
    return Backup(file=file.absolute(), size=size, stores=stores, left_out=list(outside.values()))


def restore(settings: Settings, file: Path) -> Restore:
    """Replace the embedded stores with those in `file`, keeping the present ones aside."""
    home, outside = settings.home.resolve(), _outside_stores(settings)
    with _explained(f"restore {file}"):
        stores = archive.read(file).stores
        if advice := " ".join(outside[store] for store in stores if store in outside):
            raise InvalidInputError(f"{file} can only be restored into embedded stores.", advice)
        with _workspace(home) as staged, ExitStack() as stack:
            for store in _COPIERS:
                stack.enter_context(reserved(home, store))
            finish_swap(home)
            manifest = archive.read(file, into=staged)
            held = _hold_runs(settings, staged) if "redis" in stores else 0
            if "redis" in stores and (home / EMBEDDED_FOLDER).exists():
                (staged / EMBEDDED_FOLDER).mkdir(mode=0o700, exist_ok=True)  # They go with it.
            for store in _COPIERS:
                stack.enter_context(stopped(home, store))
            replaced = swap_in(home, staged)
    return Restore(created_at=manifest.created_at, stores=stores, held_runs=held, replaced=replaced)


def _outside_stores(settings: Settings) -> dict[Store, str]:
    """The stores that are not embedded, each with what to do instead."""
    outside: dict[Store, str] = {}
    if settings.redis_url:
        outside["redis"] = (
            "Runs and skills are in the Redis at STEPWELL_REDIS_URL: "
            "use its own snapshots, such as `redis-cli --rdb FILE`."
        )
    if settings.blob_url:
        outside["blobs"] = (
            "Files and the archive are in the store at STEPWELL_BLOB_URL: copy it after Redis."
        )
    if settings.qdrant_url:
        outside["memory"] = (
            "Memories and knowledge are in the Qdrant at STEPWELL_QDRANT_URL: use its snapshots."
        )
    elif settings.memory_url:
        outside["memory"] = (
            "Memories and knowledge are with the service at STEPWELL_MEMORY_URL: "
            "stop it and copy its data folder, or use the snapshots of its Qdrant server."
        )
    return outside


@contextmanager
def _explained(task: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInputError(
            f"Cannot {task}: {error.strerror or error}.",
            "Check the path, its permissions and the room on the disk.",
        ) from None
    except RedisError as error:
        raise UnavailableError(f"Cannot {task}: Redis failed ({error}).", "Try again.") from None


def _check_replaceable(file: Path) -> None:
    if not file.exists() or (file.is_file() and not file.stat().st_size):
        return
    with suppress(InvalidInputError):
        if file.is_file() and archive.read_manifest(file):
            return
    raise ConflictError(f"{file} exists and is not an earlier backup.", "Name another file.")


@contextmanager
def _workspace(home: Path) -> Iterator[Path]:
    """An empty folder on the home's own disk, for one backup or restore at a time."""
    prepare(home)
    folder = home / FOLDER / "workspace"
    with locks.acquire(home / FOLDER / "workspace.lock"):
        shut_down(folder, "redis")  # What an interrupted restore may have left.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _copy_redis(settings: Settings, target: Path) -> None:
    purging.purge_state(settings)  # Until then its file holds what was deleted or erased.
    # Before, for a thread that is deleted meanwhile, and after, for a file that is added.
    _link_blobs(settings, target.with_name(EMBEDDED_FOLDER))
    append_log.copy(settings.home / "redis", target)
    _link_blobs(settings, target.with_name(EMBEDDED_FOLDER))


def _link_blobs(settings: Settings, target: Path) -> None:
    """A blob never changes, so a hard link is as good as a copy."""
    source = settings.home / EMBEDDED_FOLDER
    for namespace in [] if settings.blob_url else list(source.glob("*")):
        with suppress(FileNotFoundError):  # Its thread was just deleted.
            for blob in namespace.glob("[!.]*"):
                copy = target / blob.relative_to(source)
                copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(OSError):
                    copy.hardlink_to(blob)
                if not copy.exists():
                    shutil.copy(blob, copy)


def _copy_memory(settings: Settings, target: Path) -> None:
    data = settings.home / "memory"
    for _ in range(_PURGE_ATTEMPTS):
        purging.purge_memory(settings)
        with stopped(settings.home, "memory"):
            if purging.is_pending(settings, "memory"):  # It was killed before it could finish.
                continue
            if data.exists():
                shutil.copytree(data, target, copy_function=sparse.copy)
            target.mkdir(exist_ok=True)
            return
    raise UnavailableError(
        "The memory service has not purged what was erased, so no backup was made.",
        f"See its log under {settings.home}.",
    )


_COPIERS: dict[Store, Callable[[Settings, Path], None]] = {
    "redis": _copy_redis,
    "memory": _copy_memory,
}


def _hold_runs(settings: Settings, staged: Path) -> int:
    """Hold unfinished runs in a Redis of the staged copy's own, which no worker knows of."""
    service = redis_service(settings.model_copy(update={"home": staged}))
    try:
        held = asyncio.run(_hold_under_every_prefix(service.attach()))
    finally:
        service.detach()
        shut_down(staged, "redis")
    shutil.rmtree(staged / FOLDER)
    return held


async def _hold_under_every_prefix(socket: Path) -> int:
    from stepwell.runtime.restoring import hold_unfinished

    database = Database(f"unix://{socket}", patience=5)
    try:
        async with database.client() as redis:
            keys = redis.scan_iter(count=1000)
            prefixes = {found[1].decode() async for key in keys if (found := _PREFIX.match(key))}
        return sum([await hold_unfinished(database, prefix) for prefix in prefixes])
    finally:
        await database.aclose()
