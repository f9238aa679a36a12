"""LangGraph's `RemoteGraph`, alone and as a step of a local graph."""

import asyncio
import operator
import uuid
from typing import Annotated, Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command

from tests.support.streams import ASKS, CHAT, GATED, collect


class State(TypedDict, total=False):
    given: Any
    result: Any
    after: Annotated[list, operator.add]


def on_a_new_thread():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


async def remote(served, source):
    return RemoteGraph(await served.stack.publish(source), client=await served.sdk(user="ann"))


async def test_remote_graph_is_invoked_with_a_thread_or_without_and_from_sync_code(served):
    graph, config = await remote(served, GATED), on_a_new_thread()
    blocking = RemoteGraph(graph.name, url=served.url, api_key=await served.key(user="ann"))

    assert await graph.ainvoke({"given": 1}) == {"given": 1, "result": 1, "log": [1]}
    await graph.ainvoke({"given": 2}, config)
    assert (await asyncio.to_thread(blocking.invoke, {"given": 3}, config))["log"] == [2, 3]


async def test_remote_graph_streams_updates_and_the_tokens_of_a_subgraph(served):
    graph, question = await remote(served, CHAT), {"messages": [("user", "1 + 2?")]}

    updates = await collect(graph.astream(question))
    messages = await collect(graph.astream(question, stream_mode="messages", subgraphs=True))

    assert [list(update) for update in updates] == [["plan"], ["work"]]
    tokens = [m["content"] for _, (m, about) in messages if about["langgraph_node"] == "sum_up"]
    assert tokens == ["It ", "is ", "3", ".", ""]


async def test_remote_graph_is_interrupted_and_resumed(served):
    graph, config = await remote(served, ASKS), on_a_new_thread()

    paused = await graph.ainvoke({"given": 1}, config, version="v2")
    state = await graph.aget_state(config)
    output = await graph.ainvoke(Command(resume="yes"), config)

    assert [interrupt.value for interrupt in paused.interrupts] == [{"approve": 1}]
    assert state.interrupts == paused.interrupts
    assert output == {"given": 1, "result": "yes", "log": ["before", "review"]}


async def test_remote_graph_raises_the_runs_error(served):
    graph = await remote(served, "def divide(state): 1 / 0")

    with pytest.raises(RemoteException, match="ZeroDivisionError"):
        await graph.ainvoke({"given": 1})


async def test_remote_graph_as_a_subgraph_streams_and_passes_its_interrupt_up(served):
    steps = [("remote", await remote(served, ASKS)), ("local", lambda s: {"after": [s["result"]]})]
    parent = StateGraph(State).add_sequence(steps).add_edge(START, "remote")
    parent, config = parent.compile(checkpointer=InMemorySaver()), on_a_new_thread()

    chunks = await collect(parent.astream({"given": 1}, config, subgraphs=True))
    [interrupt] = chunks[-1][1]["__interrupt__"]
    output = await parent.ainvoke(Command(resume={interrupt.id: "yes"}), config)

    assert chunks[0][0][0].startswith("remote:") and list(chunks[0][1]) == ["before"]
    assert output["after"] == ["yes"] and served.stack.marks == ["before"]
    second = await parent.ainvoke({"given": 2}, config)
    assert [interrupt.value for interrupt in second["__interrupt__"]] == [{"approve": 2}]
