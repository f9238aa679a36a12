"""One page of the runs that a caller may see."""

from collections.abc import Mapping
from typing import NamedTuple

from stepwell.runtime.records import Run
from stepwell.runtime.runs import reading
from stepwell.server.auth.caller import Caller


class Listed(NamedTuple):
    runs: list[Run]
    """Newest first, and without their outputs."""
    has_more: bool


async def list_runs(
    caller: Caller, wanted: Mapping[str, str | None], most: int, before: str = ""
) -> Listed:
    if before:
        await caller.owned_run(before)
    own = {} if caller.is_admin else {"user": caller.user}
    runs: list[Run] = []
    async for run in reading.find(caller.tenant, {**wanted, **own}, before, with_output=False):
        if caller.owns(run.user) and await caller.may_read(run.thread, run.created_at):
            if len(runs) == most:
                return Listed(runs, True)
            runs.append(run)
    return Listed(runs, False)
