"""Workers come and go, and so do versions."""

import asyncio
import signal

import pytest

from stepwell import ConflictError
from tests.support.deployment import until

VERSION = """
def first(state): return {{"log": ["first"]}}
def {step}(state): return {{"result": [{answer}, ask("go?")]}}
"""


async def publish(stack, answer, step="confirm", name="job"):
    return await stack.publish(
        VERSION.format(answer=answer, step=step), name=f"{name}-{stack.tenant}"
    )


@pytest.mark.parametrize(
    "source",
    [
        """
        async def first(state): await gate()
        def second(state): mark("second")
        """,
        """
        async def first(state): await gate()
        def second(state): mark("second")
        inner = StateGraph(State).add_sequence([first, second]).add_edge(START, "first")
        graph = StateGraph(State).add_node("inner", inner.compile()).add_edge(START, "inner")
        """,
        """
        first = task(gate)
        @task
        def second(): mark("second")
        @entrypoint()
        async def graph(given):
            try: await first(), await second()
            except Exception: mark("mistook the drain for a failure")
        """,
    ],
    ids=["nodes", "subgraph", "entrypoint"],
)
async def test_sigterm_hands_the_run_over_at_a_step_boundary(own_stack, source):
    stack = await own_stack(lease_seconds=300, drain_seconds=300)
    first = stack.worker()
    run = await stack.submit(source)
    await stack.marked("gate")
    first.send(signal.SIGTERM)
    await until(lambda: "worker draining" in first.stderr)
    stack.open()
    assert first.wait().code == 0
    assert ((await stack.runs.get(run.id)).status, stack.marks) == ("queued", ["gate"])
    stack.worker()
    assert ((await stack.wait(run)).status, stack.marks) == ("succeeded", ["gate", "second"])


@pytest.mark.parametrize(
    "step",
    [
        "async def work(state): await gate()",
        "async def work(state): blocking_gate()",
        "def work(state): blocking_gate()",
    ],
)
async def test_step_that_outlasts_the_drain_time_is_finished_by_another_worker(own_stack, step):
    stack = await own_stack(lease_seconds=300, drain_seconds=0.2)
    first = stack.worker()
    run = await stack.submit(step)
    await stack.marked("gate")
    second = stack.worker()
    first.send(signal.SIGTERM)
    assert await stack.worker_at("gate", 2) is second
    assert first.wait().code == 0
    stack.open()
    assert (await stack.wait(run)).status == "succeeded"


async def test_zombie_writes_nothing_more_and_a_third_worker_finishes(own_stack):
    stack = await own_stack()
    zombie = stack.worker()
    run = await stack.submit("""
        @effect
        def pay(): mark("pay")
        async def work(state):
            await gate(f"gate-{os.getpid()}")
            pay()
            return {"result": os.getpid()}
    """)
    await stack.marked(f"gate-{zombie.pid}")
    zombie.send(signal.SIGSTOP)
    successor = stack.worker()
    await stack.marked(f"gate-{successor.pid}")
    before = await stack.threads.history(run.thread)
    stack.open(f"gate-{zombie.pid}")
    zombie.send(signal.SIGCONT)
    await until(lambda: "run lost" in zombie.stderr)
    zombie.send(signal.SIGTERM)
    zombie.wait()
    assert (await stack.threads.history(run.thread), "pay" in stack.marks) == (before, False)
    successor.kill()
    third = stack.worker()
    stack.open(f"gate-{third.pid}")
    assert ((await stack.wait(run)).output["result"], stack.marks.count("pay")) == (third.pid, 1)
    assert len(await stack.events(run, "step_finished")) == 1


async def test_paused_run_finishes_on_the_version_it_started_with(stack):
    run = await stack.wait(await stack.runs.submit(await publish(stack, 1)))
    newer = await stack.wait(await stack.runs.submit(await publish(stack, 2, step="renamed")))
    await stack.app.skills.retire(run.skill, run.version)
    assert (await stack.answer(run, True)).output["result"] == [1, True]
    assert (await stack.answer(newer, True)).output["result"] == [2, True]


async def test_paused_run_moves_to_a_fixed_version(stack):
    run = await stack.wait(await stack.runs.submit(await publish(stack, 1)))
    await publish(stack, 2)
    moved = await stack.answer(run, True, version="latest")
    assert moved.output == {"log": ["first"], "result": [2, True]}
    versions = [step.version for step in (await stack.runs.trace(run.id)).steps]
    assert versions == [run.version, run.version, moved.version]


async def test_failed_run_is_retried_on_a_fixed_version_with_its_journal(stack):
    source = """
        @effect
        def pay(): mark("pay")
        def work(state): return {{"result": [pay(), 1 / {}]}}
    """
    run = await stack.run(source.format(0))
    await stack.publish(source.format(2), name=run.skill)
    run = await stack.wait(await stack.runs.retry(run.id, version="latest"))
    assert (run.output["result"], stack.marks) == ([None, 0.5], ["pay"])


PAUSED = """
from pydantic import BaseModel
class Order(BaseModel):
    cents: int
def first(state): return {"given": Order(cents=1)}
def confirm(state): ask("go?")
"""


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (PAUSED.replace("confirm", "renamed"), "the pending step 'confirm' is gone"),
        (PAUSED.replace("Order", "Purchase"), "holds a graph.Order"),
        (PAUSED.replace("cents: int", "euros: int"), "euros"),
        (f"class State(TypedDict):\n    log: list\n{PAUSED}", "the state key 'given'"),
        (f"{PAUSED}class State(BaseModel):\n    given: Any\n    region: str", "region"),
    ],
)
async def test_move_to_a_version_that_does_not_fit_is_refused_with_the_reason(
    stack, source, reason
):
    run = await stack.run(PAUSED)
    await stack.publish(source, name=run.skill)
    with pytest.raises(ConflictError, match=reason):
        await stack.runs.resume(run.id, True, version="latest")
    assert await stack.runs.get(run.id) == run
    assert (await stack.answer(run, True)).status == "succeeded"


async def test_move_is_refused_when_a_subgraphs_pending_step_is_gone(stack):
    source = """
        inner = StateGraph(State).add_node("{0}", lambda state: ask("?")).add_edge(START, "{0}")
        graph = StateGraph(State).add_node("outer", inner.compile()).add_edge(START, "outer")
    """
    run = await stack.run(source.format("old"))
    await stack.publish(source.format("new"), name=run.skill)
    with pytest.raises(ConflictError, match="'outer/old' is gone"):
        await stack.runs.move(run.id)


async def test_bulk_move_takes_those_that_fit_and_names_the_others(stack):
    async def paused(answer, step):
        skill = await publish(stack, answer, step)
        return await stack.wait(await stack.runs.submit(skill))

    fitting, misfit, bystander = await paused(1, "a"), await paused(2, "b"), await paused(3, "a")
    skill = await publish(stack, 4, "a")
    assert (await stack.runs.move(skill=skill, status="failed")).moved == []
    assert (await stack.runs.move(skill=skill, from_version=fitting.version)).moved == [fitting.id]
    assert (await stack.runs.move(fitting.id)).moved == []
    moves = await stack.runs.move(skill=skill)
    assert (moves.moved, list(moves.refused)) == ([bystander.id], [misfit.id])
    answered = await asyncio.gather(*(stack.answer(run, 0) for run in (fitting, misfit, bystander)))
    assert [run.output["result"][0] for run in answered] == [4, 2, 4]


async def test_running_run_cannot_be_moved(stack):
    run = await stack.submit("async def work(state): await gate()")
    await stack.marked("gate")
    await stack.publish("async def work(state): pass", name=run.skill)
    with pytest.raises(ConflictError, match="only a waiting or failed run"):
        await stack.runs.move(run.id)


async def test_run_whose_version_cannot_be_imported_on_the_worker_fails_and_moves(stack):
    run = await stack.run("""
        if "PROBE_FOLDER" in os.environ: import package_that_workers_lack
        def work(state): pass
    """)
    assert "Install the package that provides 'package_that_workers_lack'" in run.error
    await stack.publish("def work(state): return {'result': 1}", name=run.skill)
    assert (await stack.wait(await stack.runs.retry(run.id, version="latest"))).error is None


async def test_step_does_not_take_a_drain_inside_its_subgraph_for_a_failure(own_stack):
    stack = await own_stack()
    first = stack.worker()
    run = await stack.submit("""
        async def one(given): await gate()
        async def two(given): mark("two")
        inner = StateGraph(State).add_sequence([one, two]).add_edge(START, "one").compile()
        async def work(state):
            try: await inner.ainvoke({})
            except Exception: mark("fallback")
    """)
    await stack.marked("gate")
    first.send(signal.SIGTERM)
    await until(lambda: "worker draining" in first.stderr)
    stack.open()
    second = stack.worker()
    assert ((await stack.wait(run)).status, stack.marks) == ("succeeded", ["gate", "two"])
    assert await stack.marked("two") == second.pid
