"""One page of the runs that a caller may see."""

from collections.abc import Mapping
from typing import NamedTuple

from stepwell.client.internal.values import Run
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
    runs: list[Run] = []
    async for run in caller.find_runs(wanted, before):
        if await caller.sees(run):
            if len(runs) == most:
                return Listed(runs, True)
            runs.append(run)
    return Listed(runs, False)
