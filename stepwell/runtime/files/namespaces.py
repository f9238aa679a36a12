"""Filling, replacing and deleting the namespaces that hold threads' blobs.

No single blob is ever deleted, since a writer might be about to list it. `lua/blobs.lua` has the
chores by which a namespace goes.
"""

import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from stepwell.blobs.changes import Change, digests_of, has_unfinished_step
from stepwell.blobs.listing import digests_in
from stepwell.blobs.store import Blobs, in_thread
from stepwell.core.errors import ConflictError, StepwellError
from stepwell.core.loops import all_to_the_end
from stepwell.db.keys import decode
from stepwell.db.scripts import Name, script
from stepwell.runtime.archive.uploads import begin_upload, end_upload
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.files import log

_CHORES_AT_ONCE = 8


@asynccontextmanager
async def uploading(tenant: Tenant) -> AsyncIterator[Blobs]:
    """A new namespace, which is deleted afterwards unless a script has given it an owner."""
    blobs = tenant.backend.blobs(log.new_namespace())
    await tenant.backend.fleet.add_tenant(tenant.name)
    await begin_upload(tenant.partition, blobs.namespace)
    try:
        yield blobs
    finally:
        with suppress(StepwellError):  # Then it goes when its time is up.
            if await end_upload(tenant.partition, blobs.namespace):
                await drop_soon(tenant, [blobs.namespace])


async def copy(
    tenant: Tenant,
    source: str,
    target: str,
    fence: Fence,
    checkpoint: str | None = None,
    abandoned: threading.Event | None = None,
) -> bool:
    """Give a new thread the files of another, with their history. False if there are none.

    They are those at `checkpoint`, or else those that go with the checkpoints it was just given.
    """
    if not (count := await _count_changes(tenant, source, target, checkpoint)):
        return False
    tried = None
    # A trim may move the source to another namespace meanwhile.
    while (found := await log.read(tenant, source)) and found.namespace != tried:
        if len(found.changes) < count:
            break
        tried = found.namespace
        blobs = tenant.backend.blobs(await log.give_namespace(tenant, target, fence))
        blobs = replace(blobs, abandoned=abandoned or blobs.abandoned)
        await in_thread(blobs.copy_from, found.namespace, digests_of(found.changes[:count]))
        if await _copy_files(tenant, source, found.namespace, count, target, fence):
            return True
    raise ConflictError(f"Thread {source!r} was pruned or deleted as it was copied.", "Try again.")


async def sweep(tenant: Tenant) -> None:
    """Do the chores that are due. One that fails falls due again."""

    async def do_chores() -> None:
        while chore := await _take_chore(tenant):
            kind, name, *length = chore.split()
            if kind == "compact":
                await _compact(tenant, decode(name), int(length[0]))
            else:
                await in_thread(_impatient(tenant, name).drop)
            await _finish_chore(tenant, chore)

    await all_to_the_end(do_chores() for _ in range(_CHORES_AT_ONCE))


async def drop_soon(tenant: Tenant, namespaces: Iterable[str]) -> None:
    """Delete these now if that can be done. Otherwise a worker does it later."""
    with suppress(StepwellError):
        await _drop_all(tenant, (_impatient(tenant, each) for each in namespaces))


async def drop_all_deleted(tenant: Tenant) -> None:
    """Delete the blobs of every thread that has been deleted, or raise."""
    await _drop_all(tenant, map(tenant.backend.blobs, await _find_dropped(tenant)))


async def _drop_all(tenant: Tenant, namespaces: Iterator[Blobs]) -> None:
    async def drop_some() -> None:
        for blobs in namespaces:
            await in_thread(blobs.drop)
            await _finish_chore(tenant, f"drop {blobs.namespace}")

    await all_to_the_end(drop_some() for _ in range(_CHORES_AT_ONCE))


def _impatient(tenant: Tenant, namespace: str) -> Blobs:
    return replace(tenant.backend.blobs(namespace), patience=0)


async def _compact(tenant: Tenant, thread: str, length: int) -> None:
    """Make one change of a pruned thread's log, and move the blobs it needs to a new namespace."""
    found = await log.read(tenant, thread)
    if not found or not found.namespace or len(found.changes) != length or found.current_run:
        return
    listing = found.listing()
    needed = digests_in(listing.values())
    if length == 1 and await in_thread(_impatient(tenant, found.namespace).stored) == needed:
        return
    async with uploading(tenant) as new:
        await in_thread(replace(new, patience=0).copy_from, found.namespace, needed)
        change = log.pack(tenant, Change("put", dict(listing))) if listing else None
        may_be_retried = has_unfinished_step(found.changes)
        await _compact_files(
            tenant, thread, found.namespace, length, may_be_retried, new.namespace, change
        )


@script
async def _count_changes(
    tenant: Tenant, source: Name, target: Name, checkpoint: Name | None
) -> int:
    """How many of the source's changes a copy takes."""


@script
async def _copy_files(
    tenant: Tenant, source: Name, namespace: str, count: int, target: Name, fence: Fence
) -> bool:
    """False, with nothing copied, if the source no longer has that namespace."""


@script
async def _find_dropped(tenant: Tenant) -> list[str]: ...


@script
async def _take_chore(tenant: Tenant) -> str | None: ...


@script
async def _finish_chore(tenant: Tenant, chore: str) -> None: ...


@script
async def _compact_files(
    tenant: Tenant,
    thread: Name,
    old: str,
    length: int,
    may_be_retried: bool,
    new: str,
    change: bytes | None,
) -> None:
    """It does nothing if the thread has been used meanwhile, or a run may still need its log."""
