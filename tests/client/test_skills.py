"""The library with a real worker behind it."""

import pytest

from stepwell.core.errors import ConflictError
from tests.support.deployment import write_skill

ASKS = """
def decide(state):
    return {{"result": [{version}, ask("Go on?")]}}
"""


async def test_worker_runs_only_approved_versions_and_finishes_runs_of_retired_ones(
    own_stack, tmp_path
):
    stack = await own_stack(lease_seconds=30)
    skills, folder = stack.app.skills, tmp_path / "decide"
    await skills.publish(write_skill(folder, ASKS.format(version=1)))
    await skills.review(True)
    stack.worker()
    imported = tmp_path / "imported"
    on_import = f"open({str(imported)!r}, 'w').close()"
    [held] = await skills.publish(write_skill(folder, on_import + ASKS.format(version=2)))

    first = await stack.wait(await stack.runs.submit("decide", {}))
    for attempt in (
        stack.runs.submit("decide", {}, version=held.digest),
        stack.runs.resume(first.id, "yes", version=held.digest),
    ):
        with pytest.raises(ConflictError, match="waiting for review"):
            await attempt
    assert not imported.exists()

    await skills.approve("decide")
    second = await stack.wait(await stack.runs.submit("decide", {}))
    await skills.retire("decide")
    with pytest.raises(ConflictError, match="retired"):
        await stack.runs.submit("decide", {})
    ended = [await stack.answer(run, "yes") for run in (first, second)]
    assert [run.output["result"] for run in ended] == [[1, "yes"], [2, "yes"]]
