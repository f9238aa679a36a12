"""Dropping the earlier versions of files from a thread that is still in use.

The start of its log is replaced by the listing that it adds up to. The blobs that are still listed
are then copied to a *next* namespace, to which the thread moves once no step can be writing.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from stepwell.blobs.changes import Change, digests_of, dropped_from, first_needed, listing_of
from stepwell.blobs.store import Blobs, in_thread
from stepwell.db.scripts import Name, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.files import log
from stepwell.runtime.files.namespaces import uploading


async def trim(tenant: Tenant, thread: str, fence: Fence, runs: Collection[str]) -> bool:
    """Keep what these runs and the thread's checkpoints need. False if a run delays the move."""
    if not (found := await log.read(tenant, thread)) or not found.changes:
        return True
    changes, position = found.changes, await _oldest_position(tenant, thread)
    dropped, cut = dropped_from(changes), first_needed(changes, position, runs)
    if cut > dropped + 1:
        base = log.pack(tenant, Change("base", dict(listing_of(changes[:cut]))))
        ids = (change.id for change in changes[dropped:cut])
        await _trim_files(tenant, thread, fence, found.namespace, dropped, cut, base, ids)
    await _prepare_move(tenant, thread, fence)
    return await move(tenant, thread, UNFENCED)


async def move(tenant: Tenant, thread: str, fence: Fence) -> bool:
    """Move to the next namespace, if there is one. False if that cannot be done now.

    It takes the fence of a run that has yet to open its files, or none while no run is at work.
    """
    if not (prepared := await _read_next_files(tenant, thread)):
        return True
    new, copied = prepared
    if not (found := await log.read(tenant, thread)):
        return True
    news = digests_of(found.changes[copied:])
    await in_thread(_impatient(tenant, new).copy_from, found.namespace, news)
    length, retention = len(found.changes), tenant.retention
    return await _move_files(tenant, thread, fence, found.namespace, new, length, retention)


async def _prepare_move(tenant: Tenant, thread: str, fence: Fence) -> None:
    if await _read_next_files(tenant, thread) or not (found := await log.read(tenant, thread)):
        return
    needed = digests_of(found.changes)
    if found.namespace and await in_thread(_impatient(tenant, found.namespace).stored) - needed:
        async with uploading(tenant) as new:
            await in_thread(replace(new, patience=0).copy_from, found.namespace, needed)
            length = len(found.changes)
            await _offer_files(tenant, thread, fence, found.namespace, new.namespace, length)


def _impatient(tenant: Tenant, namespace: str) -> Blobs:
    return replace(tenant.backend.blobs(namespace), patience=0)


@script
async def _oldest_position(tenant: Tenant, thread: Name) -> int:
    """The least position in the log that any of the thread's checkpoints has."""


@script
async def _trim_files(
    tenant: Tenant,
    thread: Name,
    fence: Fence,
    namespace: str,
    gone: int,
    cut: int,
    sum: bytes,
    ids: Iterable[str],
) -> None:
    """Put `sum` in place of the changes before `cut`, if as many as before are `gone`."""


@script
async def _offer_files(
    tenant: Tenant, thread: Name, fence: Fence, old: str, new: str, length: int
) -> None:
    """Make `new`, which has the blobs of that many changes, the thread's next namespace."""


@script
async def _read_next_files(tenant: Tenant, thread: Name) -> tuple[str, int] | None: ...


@script
async def _move_files(
    tenant: Tenant, thread: Name, fence: Fence, old: str, new: str, length: int, retention: int
) -> bool: ...
