"""Real graphs on the checkpointer. Each resume uses a new instance, as a new delivery would."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel, field_validator

from stepwell import SkillError
from stepwell.runtime.serialization.classes import schema_types
from tests.runtime.checkpoints.graphs import CHANNELS, chat, conversation, heard, on, say, text


class Log(TypedDict):
    log: Annotated[list, operator.add]


def one_step(step, state=Log, **options):
    return StateGraph(state).add_node("step", step, **options).add_edge(START, "step")


@pytest.fixture(params=["async", "sync"])
def invoke(request):
    if request.param == "async":
        return lambda graph, *arguments: graph.ainvoke(*arguments)
    return lambda graph, *arguments: asyncio.to_thread(graph.invoke, *arguments)


async def test_paused_subgraph_resumes_without_repeating_finished_steps(new_saver, invoke):
    ran = []

    def prepare(state):
        ran.append("prepare")
        return {"log": ["prepared"]}

    def confirm(state):
        return {"log": [interrupt("first?"), interrupt("second?", response_schema=int)]}

    inner = StateGraph(Log).add_sequence([prepare, confirm]).add_edge(START, "prepare").compile()
    outer = one_step(inner)

    first = await invoke(outer.compile(new_saver()), {"log": []}, on("t"))
    second = await invoke(outer.compile(new_saver()), Command(resume="a"), on("t"))
    last = await invoke(outer.compile(new_saver()), Command(resume=2), on("t"))

    assert [state["__interrupt__"][0].value for state in (first, second)] == ["first?", "second?"]
    assert (last, ran) == ({"log": ["prepared", "a", 2]}, ["prepare"])


async def test_only_the_paused_branch_of_a_fan_out_runs_again(new_saver, invoke):
    ran = []

    def work(n):
        ran.append(n)
        if n == 19 and ran.count(19) == 1:
            interrupt("go on?")
        return {"log": [n]}

    graph = StateGraph(Log).add_node(work)
    graph.add_conditional_edges(START, lambda state: [Send("work", n) for n in range(20)])

    await invoke(graph.compile(new_saver()), {"log": []}, on("t"))
    state = await invoke(graph.compile(new_saver()), Command(resume=True), on("t"))

    assert state == {"log": list(range(20))}
    assert sorted(ran) == [*range(20), 19]


@dataclass
class Tally:
    total: int


async def test_entrypoint_keeps_its_task_results_and_its_previous_value(new_saver, invoke):
    ran = []

    @task
    def double(n):
        ran.append(n)
        return 2 * n

    @entrypoint()
    def add(n: int, *, previous: Tally | None = None) -> entrypoint.final[int, Tally]:
        total = (previous.total if previous else 0) + double(n).result() + interrupt("bonus?")
        return entrypoint.final(value=total, save=Tally(total))

    def delivery():
        return add.copy({"checkpointer": new_saver(allowed=schema_types(add))})

    for n, expected in [(1, 102), (2, 206)]:
        await invoke(delivery(), n, on("t"))
        assert await invoke(delivery(), Command(resume=100), on("t")) == expected
    assert ran == [1, 2]


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


class Basket(TypedDict):
    prices: list[Price]


async def test_class_named_by_the_schema_comes_back_as_it_was(new_saver):
    graph = one_step(lambda state: {"prices": [Price(cents=3)]}, Basket)
    allowed = schema_types(graph.compile())

    await graph.compile(new_saver(allowed=allowed)).ainvoke({"prices": []}, on("t"))
    state = await graph.compile(new_saver(allowed=allowed)).aget_state(on("t"))

    assert [(type(price), price.cents) for price in state.values["prices"]] == [(Price, 300)]


async def test_unstorable_value_fails_the_run_and_names_the_key(saver, invoke):
    graph = one_step(lambda state: {"log": [threading.Lock()]}).compile(saver)

    with pytest.raises(SkillError, match=r"State key 'log': A _thread\.lock cannot be stored"):
        await invoke(graph, {"log": []}, on("t"))


async def test_error_that_holds_anything_is_stored_and_still_raised(saver, invoke):
    class AwkwardError(Exception):
        def __repr__(self):
            raise RuntimeError

    def fail(state):
        raise AwkwardError(threading.Lock(), "\ud800")

    graph = one_step(fail).compile(saver)
    with pytest.raises(AwkwardError):
        await invoke(graph, {"log": []}, on("t"))

    assert (await graph.aget_state(on("t"))).tasks[0].error == "AwkwardError()"


async def test_agent_with_a_scripted_model_resumes_after_approval(new_saver):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def refund(order: str) -> str:
        """Refund an order."""
        return f"refunded {order}"

    call = {"name": "refund", "args": {"order": "A1"}, "id": "1"}
    model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))

    def delivery():
        approval = HumanInTheLoopMiddleware({"refund": True})
        return create_agent(model, [refund], middleware=[approval], checkpointer=new_saver())

    await delivery().ainvoke({"messages": [("user", "refund A1")]}, on("t"))
    state = await delivery().ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), on("t"))

    assert [message.text for message in state["messages"][2:]] == ["refunded A1", "done"]


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_conversation_survives_a_new_instance_each_turn(
    new_saver, invoke, channel, durability
):
    for turn in range(7):
        graph = chat(new_saver(), channel).bind(durability=durability)
        state = await invoke(graph, {"messages": [("user", text(turn))]}, on("t"))

    assert [message.content for message in state["messages"]] == conversation(*range(7))


@pytest.mark.parametrize("channel", CHANNELS)
async def test_edits_and_branches_leave_the_history_as_it_was(new_saver, channel):
    graph = chat(new_saver(), channel)
    await say(graph, "t", 1, 2)
    before = await graph.aget_state(on("t"))
    _, second, third, _ = before.values["messages"]

    edit = [RemoveMessage(second.id), HumanMessage("edited", id=third.id)]
    await chat(new_saver(), channel).aupdate_state(on("t"), {"messages": edit})
    assert await heard(graph, "t") == [text(1), "edited", text(text(2))]
    await graph.aupdate_state(on("t"), {"messages": Overwrite([second])})
    assert await heard(graph, "t") == [second.content]
    await graph.ainvoke({"messages": [("user", text(3))]}, before.config)

    assert await heard(graph, "t") == conversation(1, 2, 3)
    assert (await graph.aget_state(before.config)).values == before.values


@pytest.mark.parametrize("channel", CHANNELS)
async def test_copy_of_a_checkpoint_holds_its_messages_and_not_its_siblings(new_saver, channel):
    graph = chat(new_saver(), channel)
    await say(graph, "t", 1)
    parent = (await graph.aget_state(on("t"))).config
    mine = await graph.aupdate_state(parent, {"messages": [HumanMessage("mine")]})
    await graph.aupdate_state(parent, {"messages": [HumanMessage("my sibling's")]})

    await chat(new_saver(), channel).aupdate_state(mine, None, as_node="__copy__")

    assert await heard(graph, "t") == [*conversation(1), "mine"]


@pytest.mark.parametrize("channel", CHANNELS)
async def test_overlapping_runs_on_one_thread_each_keep_their_messages(new_saver, channel):
    await say(chat(new_saver(), channel), "t", 1)
    start = (await new_saver().aget_tuple(on("t"))).config

    states = await asyncio.gather(
        *(
            chat(new_saver(), channel).ainvoke({"messages": [HumanMessage(text(turn))]}, start)
            for turn in (2, 3)
        )
    )

    said = [[message.content for message in state["messages"]] for state in states]
    assert said == [conversation(1, 2), conversation(1, 3)]
    assert await heard(chat(new_saver(), channel), "t") in said


@pytest.mark.parametrize("old", CHANNELS)
@pytest.mark.parametrize("new", CHANNELS)
async def test_conversation_survives_a_change_of_channel(new_saver, old, new):
    await say(chat(new_saver(), old), "t", 1, 2)
    await say(chat(new_saver(), new), "t", 3)
    await new_saver().aprune(["t"])

    assert await say(chat(new_saver(), new), "t", 4) == conversation(1, 2, 3, 4)
