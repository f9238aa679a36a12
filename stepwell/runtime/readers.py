"""Who may read a thread that holds the passages or memories of groups.

A thread is restricted before a step is given such a thing, and stays so. So whoever reads from a
thread first, and then finds that they may, has read nothing that they may not.
"""

import asyncio
from collections.abc import Collection, Iterable
from datetime import datetime

import structlog

from stepwell.core.errors import GrantError, InvalidInputError, NotFoundError
from stepwell.core.keys import decode, encode
from stepwell.runtime import reading
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.records import Run, moment
from stepwell.runtime.threads import no_such_thread

log = structlog.get_logger()

_RUNS_AT_ONCE = 100


async def restrict(
    tenant: Tenant, run: str, choices: Iterable[Collection[str]], fence: Fence = UNFENCED
) -> None:
    """A reader of the run's thread now needs one group out of each of `choices`."""
    if conditions := {",".join(sorted(map(encode, groups))) for groups in choices}:
        await tenant.call("restrict", *fence, run, " ".join(sorted(conditions)))


async def check(
    tenant: Tenant, thread: str, groups: Collection[str], existed_at: datetime | None = None
) -> None:
    """Raise a `GrantError` unless these groups may read the thread that existed at that time."""
    key = tenant.keys.key("thread", thread)
    created, conditions = await tenant.backend.database.execute("HMGET", key, "created", "readers")
    if created is None or (existed_at and moment(created) > existed_at):
        raise no_such_thread(tenant, thread)  # Its restrictions went with it.
    for condition in (conditions or b"").decode().split():
        choice = [decode(group) for group in condition.split(",")]
        if set(choice).isdisjoint(groups):
            raise GrantError(
                f"Thread {thread!r} holds passages or memories of the group {choice[0]!r:.80}, so "
                "only a member or an admin may read it or go on with it. Use such a key, or a new "
                "thread. A service names groups in x-stepwell-groups."
            )


async def restrict_threads_of_format_1(backend: Backend) -> None:
    """Release 0.1.0 did not note what its runs held, so each is taken to hold all its groups'."""
    done = backend.fleet.keys.key("threads_restricted")
    if await backend.database.execute("EXISTS", done):
        return
    results = [await _restrict_all(Tenant(backend, it)) for it in await backend.fleet.tenants()]
    if results and all(results):
        await backend.database.execute("SET", done, 1)


async def _restrict_all(tenant: Tenant) -> bool:
    some: list[Run] = []
    try:
        async for run in reading.find(tenant, {"format": "1"}, with_output=False):
            some.append(run)
            if len(some) == _RUNS_AT_ONCE:
                await _restrict_to_their_groups(tenant, some)
                some.clear()
        await _restrict_to_their_groups(tenant, some)
    except InvalidInputError as error:  # Under another encryption key. No one reads them here.
        log.warning("old threads are left for the next start", tenant=tenant.name, error=str(error))
        return False
    return True


async def _restrict_to_their_groups(tenant: Tenant, runs: list[Run]) -> None:
    async def restrict_one(run: Run) -> None:
        try:
            groups = (await reading.read_request(tenant, run))["groups"]
        except NotFoundError:  # It was deleted just now.
            return
        await restrict(tenant, run.id, [[group] for group in groups])

    await asyncio.gather(*map(restrict_one, runs))
