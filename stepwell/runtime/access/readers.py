"""Who may read a thread that holds the passages or memories of groups.

A thread is restricted before a step is given such a thing, and stays so. So whoever reads from a
thread first, and then finds that they may, has read nothing that they may not.
"""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime

import structlog
from redis.exceptions import ResponseError

from stepwell.core.errors import ConflictError, GrantError, UnavailableError
from stepwell.db.keys import decode, encode
from stepwell.db.scripts import script
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.records import moment
from stepwell.runtime.runs.reading import read_history
from stepwell.runtime.runs.threads import no_such_thread

log = structlog.get_logger()

_RUNS_AT_ONCE = 100


async def restrict(
    tenant: Tenant, run: str, choices: Iterable[Collection[str]], fence: Fence = UNFENCED
) -> None:
    """A reader of the run's thread now needs one group out of each of `choices`."""
    if conditions := {",".join(sorted(map(encode, groups))) for groups in choices}:
        await _restrict(tenant, fence, run, " ".join(sorted(conditions)))


@script
async def _restrict(tenant: Tenant, fence: Fence, run_id: str, conditions: str) -> None: ...


async def check(
    tenant: Tenant, thread: str, groups: Collection[str], existed_at: datetime | None = None
) -> None:
    """Raise a `GrantError` unless these groups may read the thread that existed at that time."""
    key = tenant.keys.key("thread", thread)
    created, conditions = await tenant.execute("HMGET", key, "created", "readers")
    if created is None or (existed_at and moment(created) > existed_at):
        raise no_such_thread(tenant, thread)  # Its restrictions went with it.
    for condition in (conditions or b"").decode().split():
        choice = [decode(group) for group in condition.split(",")]
        if set(choice).isdisjoint(groups):
            raise GrantError(
                f"Thread {thread!r} holds passages or memories of the group {choice[0]!r:.80}, so "
                "only a member or an admin may read it or go on with it.",
                "Use such a key, or a new thread. A service names groups in x-stepwell-groups.",
            )


async def restrict_threads_of_format_1(backend: Backend) -> None:
    """Release 0.1.0 did not note what its runs held, so each is taken to hold all its groups'."""
    done = backend.fleet.keys.key("threads_restricted")
    if await backend.database.execute("EXISTS", done):
        return
    results = [await _restrict_all(Tenant(backend, it)) for it in await backend.fleet.tenants()]
    if all(results):  # Otherwise the next start tries again.
        with suppress(UnavailableError):  # Redis may be full, which only a worker can cure.
            await backend.database.execute("SET", done, 1)


async def _restrict_all(tenant: Tenant) -> bool:
    """Only 0.1.0 added runs to this index."""
    index, after, is_complete = tenant.keys.key("runs"), "-inf", True
    while page := await tenant.execute(
        "ZRANGEBYSCORE", index, after, "+inf", "WITHSCORES", "LIMIT", 0, _RUNS_AT_ONCE
    ):
        runs = (run.decode() for run in page[::2])
        is_complete &= all(await asyncio.gather(*(_restrict_if_old(tenant, it) for it in runs)))
        after = f"({float(page[-1]):.0f}"
    return is_complete


async def _restrict_if_old(tenant: Tenant, run: str) -> bool:
    """False if the run cannot be read, as under another encryption key."""
    execute, key = tenant.execute, tenant.keys.key("run", run)
    try:
        is_old = b"1" in await execute("HMGET", key, "format", "first_format")
        if is_old and (request := await read_history(tenant, "HGET", run, "data", ["request"])):
            groups = (await tenant.payloads.get("", request))["groups"]
            await restrict(tenant, run, [[group] for group in groups])
    except (ConflictError, ResponseError, ValueError) as error:
        log.warning("an old run's groups cannot be read", run=run, error=str(error))
        return False
    return True
