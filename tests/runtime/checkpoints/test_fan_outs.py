"""`Send`s that together are far larger as text than in memory."""

from datetime import date

import numpy
import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Send

from stepwell.core.errors import SkillError
from stepwell.graphs.private_api.names import TASKS
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import MAX_BYTES, StateSerializer
from tests.runtime.checkpoints.graphs import on, put, text

SERIALIZER = StateSerializer(Cipher(None))
STATE = {
    "text": text(1, 200_000),
    "rows": [{"id": n, "at": date(2026, 1, 1), "text": text(n, 50)} for n in range(40)],
    "messages": [HumanMessage(text(n, 100), id=str(n)) for n in range(70)],
    "data": (b"\0" * 100, {1: 2}, {"$": "shared", "v": [0]}),
}
ARGUMENTS = {
    "spread": lambda n: {**STATE, "i": n},
    "whole": lambda n: STATE,
    "nested": lambda n: {"of": [{"state": STATE}], "i": n},
    "in new lists": lambda n: [STATE["text"], STATE["rows"][n % 9 :], [*STATE["messages"], n]],
}


def round_trip(value):
    return SERIALIZER.loads_typed(SERIALIZER.dumps_typed(value))


@pytest.mark.parametrize("argument", ARGUMENTS.values(), ids=ARGUMENTS)
def test_what_sends_share_is_stored_once(argument):
    sends = [Send("one", argument(n)) for n in range(350)]

    assert len(SERIALIZER.text_of(sends)) < 1_500_000
    assert round_trip(sends) == sends


def test_copies_that_a_pause_made_of_what_sends_shared_are_stored_once():
    sends = [round_trip(Send("one", {**STATE, "text": "x" * 4_000_000})) for _ in range(20)]

    assert len(SERIALIZER.text_of(sends)) < 4_100_000
    assert round_trip(round_trip(sends)) == sends


def test_values_that_look_alike_stay_apart_and_equal_ones_become_no_aliases():
    alike = [1, True, 1.0, "1", 0.0, -0.0, float("nan"), "\ud800", [], {}, [0], (0,), "[0]" * 30]
    alike += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, [[0]] * 30, str([[0]] * 30)]
    argument = {"text": STATE["text"], "a": [[it] for it in alike], "b": [[it] for it in alike]}

    restored = round_trip([Send("one", argument)] * 350)[7]
    own = restored.unshared().arg

    assert repr(own) == repr(restored.arg) == repr(argument)
    assert all(a is not b for a, b in zip(own["a"], own["b"], strict=True))


def test_sends_within_the_limit_come_back_as_copies():
    first, second = round_trip([Send("one", STATE), Send("one", STATE)])

    assert first == second and first.arg["rows"] is not second.arg["rows"]


def doubled(times):
    value = ["x"]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "argument",
    [
        lambda n: doubled(100),
        lambda n: [STATE["text"]] * (400 if n == 99 else 1),
        lambda n: str(n) * (MAX_BYTES // 100),
        lambda n: numpy.broadcast_to(n, 2**20),
    ],
    ids=["aliases", "one too large", "nothing shared", "views"],
)
def test_sends_that_are_too_large_all_the_same_are_refused(argument):
    with pytest.raises(SkillError, match="limit of 64 MiB"):
        SERIALIZER.encode([Send("one", argument(n)) for n in range(100)])


@pytest.mark.parametrize("count", [3, 350])
async def test_sends_among_a_steps_writes_come_back_one_by_one(saver, new_saver, count):
    sends = [(TASKS, Send("one", {**STATE, "i": n})) for n in range(count)]
    writes = [("before", 1), *sends, ("after", 2), ("after", 3)]
    config = await put(saver, on("t"), {})

    for _ in range(2):  # As when a reply is lost.
        await saver.aput_writes(config, writes, "task")

    found = await new_saver().aget_tuple(config)
    assert found.pending_writes == [("task", *write) for write in writes]


async def test_fan_out_of_the_whole_state_goes_on_after_a_pause_and_a_crash(own_stack):
    stack = await own_stack()
    stack.worker()
    run = await stack.run("""
        def load(state): return {"result": "x" * 200_000}
        async def one(state):
            if state["i"] == 7:
                ask("Go on?")
                await gate()
            return {"log": [state["i"] + len(state["result"])]}
        graph = StateGraph(State).add_node(load).add_node(one).add_edge(START, "load")
        graph.add_conditional_edges(
            "load", lambda state: [Send("one", {**state, "i": i}) for i in range(500)]
        )
    """)
    assert run.status == "waiting", run.error
    await stack.runs.resume(run.id, True)
    (await stack.worker_at("gate")).kill()
    stack.open()
    stack.worker()

    run = await stack.wait(run)
    assert run.output["log"] == [200_000 + i for i in range(500)]


@pytest.mark.parametrize("subgraph", [False, True])
async def test_branches_change_their_own_copies_after_a_pause_as_in_langgraph(stack, subgraph):
    run = await stack.run(f"""
        def one(state):
            state["seen"].append(state["i"])
            return Command(goto=Send("two", state))
        def two(state): return {{"log": [state["seen"]]}}
        def fan_out(state):
            shared = {{"text": "x" * 4_000_000, "seen": [-1]}}
            return [Send("one", {{**shared, "i": i}}) for i in range(20)]
        graph = StateGraph(State).add_node(one).add_node(two).add_conditional_edges(START, fan_out)
        graph = inner = graph.compile(interrupt_before=["one"])
        if {subgraph}:
            def outer(state): return inner.invoke(state)
            graph = StateGraph(State).add_node(outer).add_edge(START, "outer")
    """)
    assert run.status == "waiting", run.error
    await stack.runs.resume(run.id, True)

    run = await stack.wait(run)
    assert run.status == "succeeded", run.error
    assert run.output["log"] == [[-1, i] for i in range(20)]
