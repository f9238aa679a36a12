"""Archiving a test's tenant at once, and looking at what that left."""

import asyncio
import time
from pathlib import Path

from stepwell.runtime.archive import moving

HISTORY = {"data", "events", "recording", "journal", "checkpoints", "parts", "payloads", "writes"}


async def make_due(stack):
    """A worker with the default settings may have put it all off by an hour."""
    await asyncio.sleep(0.003)  # What changed in this millisecond is not yet idle.
    due = stack.app._tenant.keys.key("archive", "due")
    await stack.backend.database.execute("ZUNIONSTORE", due, 1, due, "WEIGHTS", 0)


async def archive(stack):
    """Again if a worker came by meanwhile, and put some of it off."""
    tenant = stack.app._tenant
    while True:
        await make_due(stack)
        await moving.move_due(tenant.partition, stack.backend.blobs, after=0, stay=0)
        in_half_an_hour = 1000 * (time.time() + 1800)
        if not await tenant.execute(
            "ZCOUNT", tenant.keys.key("archive", "due"), in_half_an_hour, "inf"
        ):
            return


async def history_in_redis(stack):
    return [key for key in await stack.keys() if key.rpartition(":")[2] in HISTORY]


async def namespaces(stack):
    """Of all the bundles that the tenant's runs and threads name."""
    base, execute = stack.app._tenant.keys.base, stack.backend.database.execute
    owners = [key for key in await stack.keys() if key.startswith(("run:", "thread:"))]
    fields = [
        await execute("HMGET", base + key, "archive", "draft", "former")
        for key in owners
        if key.count(":") == 1
    ]
    return [name for found in fields for name in b" ".join(filter(None, found)).decode().split()]


def folder_of(stack, namespace):
    return Path(stack.backend.require_blob_store().storage.place, namespace)
