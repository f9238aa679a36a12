"""Removing the old checkpoints of a thread whose runs have expired.

No script can do it: which checkpoints the latest rests on is in records that may be encrypted.
"""

import json
import secrets

from stepwell.db.keys import encode
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import Fence
from stepwell.runtime.serialization.serializer import StateSerializer

_LEASE_SECONDS = 60


async def prune(tenant: Tenant, thread: str) -> None:
    """A run that comes meanwhile waits, as it does for an edit. No skill is imported."""
    name, epoch = encode(thread), secrets.randbits(48)
    outcome, detail = await tenant.call("begin_pruning", name, epoch, _LEASE_SECONDS * 1000)
    if outcome != "ok":
        return
    updated, has_journals, rolled_back = detail
    backend, fence, change = tenant.backend, Fence(f"{name}:editor", epoch), {}
    serializer = StateSerializer(backend.cipher)
    checkpointer = RedisCheckpointer(backend.database, tenant.keys, serializer, fence=fence)
    try:
        if rolled_back:  # Or their state would be taken for the latest.
            await checkpointer.delete_runs(thread, [run.decode() for run in rolled_back])
        await checkpointer.drop_history(thread, has_journals=bool(has_journals))
        change = {"pruned": updated.decode()}
    finally:
        await tenant.call("end_edit", name, epoch, json.dumps(change), "")
