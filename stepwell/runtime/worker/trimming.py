"""Removing what expired runs have left on a thread that has later runs, or is running one.

No run waits for it. Whatever might need what is about to go, such as an edit or a fork, takes the
trimmer's fence away instead, and it is tried again later.
"""

import asyncio
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

from stepwell.core.errors import FencedError
from stepwell.db.keys import encode
from stepwell.db.scripts import Duration, Name, Verbatim, script
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints import superseded, sweeping
from stepwell.runtime.fence import Fence
from stepwell.runtime.files import trimming as files
from stepwell.runtime.runs.program import bare_checkpointer

_LEASE_SECONDS = 600


async def trim(tenant: Tenant, thread: str) -> None:
    fence = Fence(f"{encode(thread)}:trimmer", secrets.randbits(48))
    if not (expired := await _begin_trim(tenant, thread, fence.epoch, _LEASE_SECONDS)):
        return
    end = partial(_end_trim, tenant, thread, fence.epoch, tenant.retention)
    try:
        is_done = await _trim(tenant, thread, fence, expired)
    except FencedError:
        is_done = False
    except Exception:  # Not for a cancellation: a worker that drains must not wait for Redis here.
        await end(None)
        raise
    await end(expired if is_done else None)


async def _trim(tenant: Tenant, thread_id: str, fence: Fence, expired: int) -> bool:
    thread = bare_checkpointer(tenant, fence).thread(thread_id)
    past = await superseded.Past.read(thread, datetime.fromtimestamp((expired + 1) / 1000, UTC))
    # Only now, so that a run which has written anything is either listed or deleted.
    runs, starts = await _read_needs(tenant, thread_id)
    places = await asyncio.to_thread(past.superseded, runs, starts)
    await superseded.drop(thread, places)
    await _forget_undone(tenant, thread_id, fence, past.runs_without(places))
    await sweeping.sweep_parts(thread)
    await sweeping.sweep_payloads(thread)
    return await files.trim(tenant, thread_id, fence, runs)


@script
async def _begin_trim(
    tenant: Tenant, thread: Name, epoch: Verbatim[int], lease: Duration
) -> int | None:
    """When the last of its expired runs had ended. None if it is being edited or trimmed."""


@script
async def _read_needs(tenant: Tenant, thread: Name) -> tuple[set[str], list[Name]]:
    """The runs that it has or must roll back, and the checkpoints that runs are to start from."""


@script
async def _forget_undone(tenant: Tenant, thread: Name, fence: Fence, kept: Iterable[str]) -> None:
    """Forget that a run was undone once it and its checkpoints are gone. `kept` still have some."""


@script
async def _end_trim(
    tenant: Tenant, thread: Name, epoch: Verbatim[int], retention: int, done_until: int | None
) -> None:
    """Plan the next trim, unless this one has dealt with every run that has expired."""
