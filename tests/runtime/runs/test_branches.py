"""The end of a pause replays the steps that it stopped, and no others."""

import asyncio
import random
import signal
from collections import Counter

import pytest

from stepwell.testing import run_skill
from tests.support.deployment import until, write_skill
from tests.support.streams import collect, data_of, new_thread

WIDTH = 6

SENDS = """
fan = StateGraph(State).add_node(one)
fan.add_conditional_edges(START, lambda state: [Send("one", n) for n in range(state["given"])])
"""
FLAT = f"{SENDS}graph = fan"
IN_A_SUBGRAPH = f"""{SENDS}
graph = StateGraph(State).add_node("outer", fan.compile()).add_edge(START, "outer")
"""
IN_A_SYNC_CALL = f"""{SENDS}
inner = fan.compile()
def outer(state):
    return inner.invoke(state)
"""
EACH_A_SUBGRAPH = """
class Item(TypedDict):
    n: int
    log: list
inner = StateGraph(Item).add_node("one", lambda state: one(state["n"])).add_edge(START, "one")
graph = StateGraph(State).add_node("outer", inner.compile())
graph.add_conditional_edges(START, lambda s: [Send("outer", {"n": n}) for n in range(s["given"])])
"""
TASKS = """
one = task(one)
@entrypoint()
def graph(input):
    futures = [one(n) for n in range(input["given"])]
    return {"log": [future.result()["log"][0] for future in futures]}
"""
SHAPES = {
    "sends": FLAT,
    "in a subgraph": IN_A_SUBGRAPH,
    "in a sync call": IN_A_SYNC_CALL,
    "each a subgraph": EACH_A_SUBGRAPH,
    "tasks": TASKS,
}


def branches(pause, shape=FLAT):
    return f"def one(n):\n    mark(n)\n    return {{'log': [{pause}]}}\n{shape}"


def executions(stack):
    counts = Counter(stack.marks)
    return [counts[str(n)] for n in range(WIDTH)]


async def start(stack, source, width=WIDTH):
    return await stack.run(source, input={"given": width})


async def answer(stack, run, value, **options):
    [question] = [it for it in run.questions if it.value == value]
    return await stack.answer(run, f"to {value}", question=question.id, **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("pause", ["ask(n, timeout=3600)", "interrupt(n)"])
async def test_an_answer_replays_only_its_own_branch(stack, pause, shape):
    run = await start(stack, branches(pause, SHAPES[shape]))
    asked = run.questions

    for n in random.Random(shape).sample(range(WIDTH), WIDTH):
        assert run.questions == asked  # With their ids, deadlines and order.
        run = await answer(stack, run, n)
        asked = [it for it in asked if it.value != n]

    assert run.output["log"] == [f"to {n}" for n in range(WIDTH)]
    assert executions(stack) == [2] * WIDTH
    assert not [key for key in await stack.keys() if key.endswith(":parked")]


async def test_a_step_with_several_pauses_is_replayed_for_each(stack):
    source = f"""
async def put(question):
    return ask(question)
async def one(n):
    mark(n)
    return {{"log": await asyncio.gather(put(f"{{n}}a"), put(f"{{n}}b"))}}
{FLAT}"""
    run = await start(stack, source, 2)

    for value in ("0b", "1a", "0a", "1b"):
        run = await answer(stack, run, value)

    assert run.output["log"] == ["to 0a", "to 0b", "to 1a", "to 1b"]
    assert executions(stack)[:2] == [3, 3]


async def test_each_kind_of_pause_wakes_only_its_own_branch(stack):
    await stack.publish("def work(state): return {'result': ask('child') / 0}", name="fails")
    source = f"""
async def one(n):
    mark(n)
    if n == 0:
        pause_for(0.05)
    elif n == 1:
        ask("soon", timeout=0.2, default=None)
    elif n == 2:
        wait_for_signal("paid", key="A")
    elif n == 3:
        try:
            await call_skill("fails", {{}})
        except SkillError:
            pass
    else:
        ask(n)
    mark("passed")
{FLAT}"""
    run = await start(stack, source)

    async def after(passed):
        await stack.marked("passed", passed)
        return await stack.until_status(run, "waiting")

    async def child_asks():
        return "child" in [it.value for it in (await stack.runs.get(run.id)).questions]

    await after(2)
    await stack.app.signals.send("paid", None, key="A")
    await after(3)
    await until(child_asks)
    await answer(stack, await stack.runs.get(run.id), "child")
    run = await answer(stack, await after(4), 4)
    assert (await answer(stack, run, 5)).status == "succeeded"
    assert executions(stack) == [2] * WIDTH


async def test_an_answer_that_comes_while_another_branch_works_is_not_lost(stack):
    pause = "[ask(n), n == 0 and blocking_gate()][0]"
    run = await start(stack, branches(pause), 3)

    await stack.runs.resume(run.id, "to 0", question=_id(run, 0))
    await stack.marked("gate")
    await stack.runs.resume(run.id, "to 1", question=_id(run, 1))
    stack.open()
    run = await stack.wait(run)

    assert [it.value for it in run.questions] == [2]
    assert executions(stack)[:3] == [2, 2, 1]


def _id(run, value):
    return next(it.id for it in run.questions if it.value == value)


async def test_a_refused_answer_is_asked_for_again_by_its_branch_alone(stack):
    source = """
from pydantic import AfterValidator
def even(number):
    assert number % 2 == 0
    return number
""" + branches("interrupt(n, response_schema=Annotated[int, AfterValidator(even)])")
    run = await start(stack, source, 2)

    run = await stack.answer(run, 1, question=_id(run, 0))
    assert {it.value for it in run.questions} == {0, 1}
    run = await stack.answer(run, 2, question=_id(run, 0))

    assert [it.value for it in run.questions] == [1]
    assert executions(stack)[:2] == [4, 1]


async def test_a_branch_that_is_answered_goes_on_after_its_worker_is_lost(own_stack):
    stack = await own_stack(lease_seconds=1)
    stack.worker()
    run = await start(stack, branches("[ask(n), n == 0 and blocking_gate()][0]"), 2)
    await stack.runs.resume(run.id, "to 0", question=_id(run, 0))
    (await stack.worker_at("gate")).kill()
    stack.open()
    stack.worker()

    run = await answer(stack, await stack.wait(run), 1)

    assert run.output["log"] == ["to 0", "to 1"]
    assert executions(stack)[:2] == [3, 2]


async def test_a_branch_that_a_drain_kept_from_starting_goes_on_elsewhere(own_stack):
    stack = await own_stack()
    draining = stack.worker("--concurrency", 1)
    source = branches("n or [blocking_gate(), ask(n)]")
    run = await stack.submit(source, input={"given": 2})
    await stack.marked("gate")

    draining.send(signal.SIGTERM)
    await until(lambda: "worker draining" in draining.stderr)
    stack.open()
    stack.worker()

    await stack.marked("1")
    assert [it.value for it in (await stack.wait(run)).questions] == [0]


async def test_a_move_to_another_version_replays_every_branch(stack):
    run = await start(stack, branches("ask(n)"), 3)
    await stack.publish(branches("ask(n) if n < 2 else 'unasked'"), name=run.skill)

    run = await answer(stack, run, 0, version="latest")

    assert [it.value for it in run.questions] == [1]
    assert (await answer(stack, run, 1)).output["log"] == ["to 0", "to 1", "unasked"]


async def test_a_retry_asks_every_open_question_again(stack):
    run = await start(stack, branches("[ask(n), n or 1 / (times_marked('0') - 2)][0]"), 3)
    assert (await answer(stack, run, 0)).status == "failed"

    run = await stack.wait(await stack.runs.retry(run.id))

    assert sorted(it.value for it in run.questions) == [1, 2]


CATCHERS = {
    "its caller": """
async def outer(state):
    try:
        await inner.ainvoke(state)
    except ZeroDivisionError:
        return {"log": ["caught"]}
graph.add_node(outer)
""",
    "a tool": """
from langchain_core.tools import tool
@tool
def delegate(width: int) -> str:
    "Ask several people."
    try:
        inner.invoke({"given": width})
    except ZeroDivisionError:
        return "caught"
graph.add_node("outer", lambda state: {"log": [delegate.invoke({"width": state["given"]})]})
""",
    "an error handler": """
def handle(state):
    return Command(update={"log": ["caught"]}, goto="last")
graph.add_node("outer", inner, error_handler=handle)
""",
}


@pytest.mark.parametrize("catcher", CATCHERS)
async def test_a_subgraph_whose_failure_is_caught_leaves_no_branch_waiting(stack, catcher):
    shape = f"""{SENDS}
inner = fan.compile()
graph = StateGraph(State).add_node("last", lambda state: {{"log": [ask("last")]}})
{CATCHERS[catcher]}
graph.add_edge(START, "outer").add_edge("outer", "last")
"""
    run = await start(stack, branches("[ask(n), 1 / n]", shape), 3)

    run = await answer(stack, run, 0)

    assert [it.value for it in run.questions] == ["last"]
    assert (await answer(stack, run, "last")).output["log"] == ["caught", "to last"]


async def test_a_run_that_was_parked_without_its_waits_replays_every_branch_once(stack):
    run = await start(stack, branches("ask(n)"), 3)
    parked = stack.app._tenant.keys.key("run", run.id, "parked")
    assert await stack.backend.database.execute("DEL", parked)

    for n in range(3):
        run = await answer(stack, run, n)

    assert run.status == "succeeded"
    assert executions(stack)[:3] == [2, 3, 3]


async def test_files_of_a_waiting_inner_step_stay_visible(stack):
    pause = "[(workspace() / f'{n}.txt').write_text('draft'), ask(n)][1]"
    run = await start(stack, branches(pause, IN_A_SUBGRAPH), 3)

    await answer(stack, run, 0)

    assert await stack.app.files.get(run.thread, "2.txt") == b"draft"


TWO_READERS = """
def left(state):
    return {"log": [interrupt("left")]}
def right(state):
    mark("right")
    return {"log": [state.get("given") or interrupt("right")]}
graph = StateGraph(State).add_node(left).add_node(right)
graph.add_edge(START, "left").add_edge(START, "right")
"""


@pytest.mark.parametrize("by_command", [False, True])
async def test_an_edit_of_the_state_replays_every_branch(served, by_command):
    skill, sdk = await served.stack.publish(TWO_READERS), await served.sdk(user="ann")
    thread, edit = await new_thread(sdk), {"given": "edited"}
    paused = await sdk.runs.wait(thread, skill, input={})
    resume = {it["id"]: "answered" for it in paused["__interrupt__"] if it["value"] == "left"}

    if not by_command:
        await sdk.threads.update_state(thread, edit)
    command = {"resume": resume} | ({"update": edit} if by_command else {})

    assert (await sdk.runs.wait(thread, skill, command=command))["log"] == ["answered", "edited"]


@pytest.mark.parametrize("shape", ["sends", "in a subgraph", "each a subgraph"])
async def test_state_and_streams_show_the_interrupts_of_branches_left_waiting(served, shape):
    source, sdk = branches("interrupt(n)", SHAPES[shape]), await served.sdk(user="ann")
    skill, thread = await served.stack.publish(source), await new_thread(sdk)
    left = (await sdk.runs.wait(thread, skill, input={"given": 3}))["__interrupt__"]

    while len(left) > 1:
        command = {"resume": {left.pop(0)["id"]: "yes"}}
        modes = ["values", "updates", "tasks"]
        parts = await collect(sdk.runs.stream(thread, skill, command=command, stream_mode=modes))
        state = await sdk.threads.get_state(thread)
        of_tasks = [it for task in data_of(parts, "tasks") for it in task.get("interrupts", ())]

        assert data_of(parts, "updates")[-1] == {"__interrupt__": left}
        assert data_of(parts, "values")[-1]["__interrupt__"] == left
        assert _values(state["interrupts"]) == _values(of_tasks) == _values(left)
        assert (
            all(len(task["interrupts"]) <= 1 for task in state["tasks"]) or len(state["tasks"]) == 1
        )

    assert sorted(executions(served.stack)[:3]) == [1, 2, 2]


def _values(interrupts):
    return sorted(it["value"] for it in interrupts)


async def test_parallel_tool_calls_of_an_agent_are_approved_one_by_one(stack):
    source = f"""
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

class Model(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self

@tool
def refund(order: int) -> str:
    "Refund an order."
    mark(order)
    return "refunded"

calls = [{{"name": "refund", "args": {{"order": n}}, "id": str(n)}} for n in range({WIDTH})]
model = Model(responses=[AIMessage("", tool_calls=calls), AIMessage("Done")])
graph = create_agent(model, [refund])
"""
    run = await stack.run(source, '[approvers]\nrefund = ["leads"]', {"messages": ["Refund"]})

    for question in run.questions:
        run = await stack.answer(run, True, question=question.id, by="lee", groups=["leads"])

    assert run.status == "succeeded"
    assert executions(stack) == [1] * WIDTH
    steps = Counter(it.step for it in await stack.events(run, "step_started"))
    assert steps["tools"] == 2 * WIDTH


@pytest.mark.parametrize("shape", ["sends", "in a subgraph"])
async def test_what_redis_keeps_grows_with_the_branches_and_not_their_square(stack, shape):
    execute, base = stack.backend.database.execute, stack.app._tenant.keys.base

    async def kept(width):
        run = await start(stack, branches("[ask(n), ask(-1 - n)]", SHAPES[shape]), width)
        while run.questions:
            run = await stack.answer(run, "yes", question=run.questions[0].id)
        lists = [f"{base}run:{run.id}:{part}" for part in ("events", "recording")]
        hashes = [f"{base}thread:{run.thread}:{part}" for part in ("writes", "parts")]
        reads = [execute("LRANGE", it, 0, -1) for it in lists]
        events, recording, *state = await asyncio.gather(
            *reads, *(execute("HVALS", it) for it in hashes)
        )
        return [sum(map(len, values)) for values in (events, recording, [*state[0], *state[1]])]

    narrow, wide = await kept(5), await kept(20)

    assert [large / small < 6 for small, large in zip(narrow, wide, strict=True)] == [True] * 3, (
        narrow,
        wide,
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_run_skill_replays_only_the_branches_that_it_answers(tmp_path, shape):
    source = (
        f"def one(n):\n    return {{'log': [ask(f'q{{n}}') for _ in range(n)]}}\n{SHAPES[shape]}"
    )
    source = source.replace('["log"][0]', '["log"]')

    result = run_skill(write_skill(tmp_path / "skill", source), {"given": 4}, answers={"q3": "yes"})

    assert sorted(it.value for it in result.questions) == ["q1", "q2"]
    assert sum(step.name.endswith("one") for step in result.steps) == 1 + 1 + 1 + 4
