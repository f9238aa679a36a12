"""Copying a thread, and pruning its history."""

import uuid

from stepwell.runtime.backend import Tenant
from stepwell.runtime.langgraph_api import thread_records, thread_search
from stepwell.runtime.langgraph_api.state.exclusion import taking_turn
from stepwell.runtime.langgraph_api.thread_search import Summary
from stepwell.runtime.runs import threads
from stepwell.runtime.runs.state_views import program_of


async def copy(tenant: Tenant, source: Summary) -> str:
    """The id of a new thread with the same owner, metadata, ttl and history, and no runs."""
    target = str(uuid.uuid4())
    await thread_records.create(tenant, target, source.user, source.metadata, source.ttl)
    if source.skill is None or source.version is None:
        return target
    try:
        program = await program_of(tenant, source.version)
        async with taking_turn(
            tenant, await thread_search.read(tenant, target), source.skill
        ) as turn:
            await turn.announce(source.version)
            await program.checkpointer(tenant, turn.fence).acopy_thread(source.id, target)
    except BaseException:
        await threads.delete(tenant, target)
        raise
    return target


async def keep_latest(tenant: Tenant, thread: Summary) -> None:
    """Remove every checkpoint that the latest state does not rest on."""
    if thread.skill is None or thread.version is None:
        return
    program = await program_of(tenant, thread.version)
    async with taking_turn(tenant, thread, thread.skill) as turn:
        await program.checkpointer(tenant, turn.fence).aprune([thread.id])
