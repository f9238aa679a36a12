"""Going on after a cancel or an edit, or from a fork, repeats no effect unasked."""

import pytest
from langgraph_sdk.errors import ConflictError as SdkConflictError

from stepwell import ConflictError
from tests.support.streams import new_thread

CHARGES = """
@effect
def charge(): mark("charge")
def first(state): pass
async def pay(state):
    charge()
    await gate()
def last(state): mark("last")
"""
INNER = """
@effect
def charge(what): mark(what)
def one(given): charge("one")
def two(given):
    charge("two")
    assert given.get("given") != "fail"
inner = StateGraph(State).add_sequence([one, two]).add_edge(START, "one").compile()
graph = StateGraph(State).add_node("outer", {}).add_edge(START, "outer")
"""


@pytest.fixture
async def cancelled(served):
    """A thread whose run was cancelled after its charge."""
    stack = served.stack
    skill, sdk = await stack.publish(CHARGES), await served.sdk()
    thread = await new_thread(sdk)
    run = await sdk.runs.create(thread, skill, input={"given": 1})
    await stack.marked("gate")
    await sdk.runs.cancel(thread, run["run_id"], wait=True)
    stack.open()
    return sdk, thread, skill


@pytest.mark.parametrize("edits", [[], [None], ["first"], [None, None]])
async def test_going_on_after_a_cancel_and_an_edit_is_refused(served, cancelled, edits):
    sdk, thread, skill = cancelled
    for as_node in edits:
        await sdk.threads.update_state(thread, {"log": ["unrelated"]}, as_node=as_node)
    with pytest.raises(SdkConflictError, match="would repeat that step's effects"):
        await sdk.runs.create(thread, skill)
    assert served.stack.marks.count("charge") == 1


async def test_edit_that_stands_in_for_the_cancelled_step_lets_the_thread_go_on(served, cancelled):
    sdk, thread, skill = cancelled
    await sdk.threads.update_state(thread, {"result": "paid"}, as_node="pay")
    await sdk.runs.wait(thread, skill)
    assert served.stack.marks == ["charge", "gate", "last"]


async def test_run_that_was_queued_to_go_on_does_not_repeat_the_one_cancelled_ahead(served):
    stack = served.stack
    skill, sdk = await stack.publish(CHARGES), await served.sdk()
    thread = await new_thread(sdk)
    ahead = await sdk.runs.create(thread, skill, input={"given": 1})
    await stack.marked("gate")
    queued = await sdk.runs.create(thread, skill, multitask_strategy="enqueue")
    await sdk.runs.cancel(thread, ahead["run_id"], wait=True)
    stack.open()
    ended = await stack.runs.wait(queued["run_id"], 60)
    assert ("would repeat" in ended.error, stack.marks.count("charge")) == (True, 1)


@pytest.mark.parametrize("node", ["inner", "lambda state: inner.invoke(state)"])
async def test_fork_at_a_subgraphs_second_step_is_refused(stack, node):
    run = await stack.run(INNER.format(node))
    outer, one, two = (await stack.runs.trace(run.id)).steps
    with pytest.raises(ConflictError, match=f"fork from checkpoint {outer.checkpoint}"):
        await stack.runs.fork(run.id, two.checkpoint)
    await stack.wait(await stack.runs.fork(run.id, one.checkpoint))
    assert stack.marks == ["one", "two"] * 2


async def test_fork_of_a_run_that_stopped_inside_a_subgraph_needs_its_checkpoint_named(stack):
    run = await stack.run(INNER.format("inner"), input={"given": "fail"})
    with pytest.raises(ConflictError, match="middle of a subgraph"):
        await stack.runs.fork(run.id, edits={"given": "go"})


async def test_fork_at_a_second_task_is_refused(stack):
    run = await stack.run("""
        @task
        def pay(who): mark(who)
        @entrypoint()
        def graph(given): pay("A").result(), pay("B").result()
    """)
    with pytest.raises(ConflictError, match="middle of a subgraph or a step"):
        await stack.runs.fork(run.id, (await stack.runs.trace(run.id)).steps[-1].checkpoint)
