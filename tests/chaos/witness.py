"""Seeing, inside Redis, whether a worker writes to a run that it no longer holds."""

import json
import os
from collections import Counter
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple

from stepwell.core.errors import FencedError
from stepwell.db.database import Database
from stepwell.db.scripts import Script
from stepwell.runtime.worker.delivery.delivery import Delivery
from stepwell.runtime.worker.delivery.event_log import EventLog
from tests.chaos.ledger import current_delivery, note

SCRIPTS = ("journal", "log_events", "put_writes", "put_checkpoint", "call_child", "park", "finish")
"""Those that it must have seen, or it has gone blind."""

_lease = ContextVar("lease", default=None)


class Testimony(NamedTuple):
    writes: Counter
    """By script."""
    tried: list[dict]
    """Scripts that were sent for a run by someone other than its holder."""
    landed: list[dict]
    """Those of them that wrote."""


def is_write(script):
    return "no-writes" not in script.source.partition("\n")[0]


async def swear_in(stack):
    """Redis itself says which of its commands write."""
    execute = stack.backend.database.execute
    commands = [name.upper() for name in await execute("ACL", "CAT", "write")]
    await execute("SADD", _key(stack, "commands"), *commands)


async def testimony(stack):
    execute = stack.backend.database.execute
    tried, landed = [await execute("LRANGE", _key(stack, of), 0, -1) for of in ("tried", "landed")]
    scripts = [name.decode() for name in await execute("HKEYS", _key(stack, "writes"))]
    writes = Counter({s: int(await execute("HGET", _key(stack, "writes"), s)) for s in scripts})
    return Testimony(writes, [*map(json.loads, tried)], [*map(json.loads, landed)])


def _key(stack, name):
    return stack.app._tenant.keys.key("witness", name)


def watch():
    """In a worker. A write is traced to its delivery by context, not by the fence it carries."""
    run, send, call = Delivery.run, EventLog._send, Database.call

    async def watched_run(delivery):
        lease = delivery.lease
        note("took", lease.run, lease.token)
        resets = _lease.set(lease), current_delivery.set(lease.token)
        try:
            await run(delivery)
        finally:
            for reset in resets:
                reset.var.reset(reset)
            note("left", lease.run, lease.token)

    async def watched_send(log, *arguments):
        _lease.set(log._lease)  # Its task starts with an empty context.
        await send(log, *arguments)

    async def watched_call(database, script, keys, *arguments):
        lease = _lease.get()
        if not (lease and keys == lease.tenant.keys and is_write(script)):
            return await call(database, script, keys, *arguments)
        caller = {"run": keys.key("run", lease.run), "token": lease.token}
        caller |= {"script": script.path.stem, "pid": os.getpid()}
        try:
            return await call(database, _witnessed(script), keys, *arguments, json.dumps(caller))
        except FencedError:
            note("fenced", lease.token)
            raise

    Delivery.run, EventLog._send, Database.call = watched_run, watched_send, watched_call


@cache
def _witnessed(script):
    header, _, body = script.source.partition("\n")
    witnessed = Script(script.path)
    witnessed.source = f"{header}\n{Path(__file__).with_suffix('.lua').read_text()}{body}"
    return witnessed
