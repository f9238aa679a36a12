"""How LangGraph's tasks start and end in a run."""

import asyncio
from typing import TypedDict

import pytest
from langgraph.errors import NodeError
from langgraph.graph import START, StateGraph
from langgraph.pregel import _executor, _retry, _runner
from langgraph.runtime import Runtime
from langgraph.types import Command

from stepwell.graphs.engine.patches import install_patches
from stepwell.graphs.private_api.tasks import Task, supervisor


class State(TypedDict):
    seen: object


async def looks(state, config, runtime: Runtime):
    info = runtime.execution_info
    is_its_own = info.task_id == config["configurable"]["__pregel_task_id"]
    began = type(info.node_first_attempt_time)
    return {"seen": (info.node_attempt, began, is_its_own, sorted(config["configurable"]))}


async def fails(state):
    raise ValueError("no")


async def cancels_itself(state):
    raise asyncio.CancelledError


async def commands_its_graph(state, config):
    config["configurable"]["__pregel_send"]([("seen", "written first")])
    inner = StateGraph(State).add_node("up", lambda _: Command(graph=Command.PARENT, goto=[]))
    await inner.add_edge(START, "up").compile().ainvoke(state)


async def handles(state, error: NodeError, runtime: Runtime):
    notes = [note.partition(" and id")[0] for note in getattr(error.error, "__notes__", ())]
    return {"seen": (repr(error.error), notes, runtime.execution_info.node_attempt)}


@pytest.mark.parametrize("node", [looks, fails, cancels_itself, commands_its_graph])
async def test_task_without_a_retry_policy_ends_as_in_langgraph(monkeypatch, node):
    async def as_in_a_run(task, policies, stream, configurable):
        supervised = Task(task, None, configurable, ())
        return await supervised.aretry(supervised.ainvoke, ())

    install_patches()
    builder = StateGraph(State).add_node("work", node, error_handler=handles)
    graph = builder.add_edge(START, "work").compile()
    monkeypatch.setattr(_runner, "arun_with_retry", _retry.arun_with_retry)
    expected = await graph.ainvoke({"seen": None})
    monkeypatch.setattr(_runner, "arun_with_retry", as_in_a_run)

    assert expected["seen"]
    assert await graph.ainvoke({"seen": None}) == expected


async def test_task_in_a_run_begins_only_after_the_code_that_submits_it():
    order = []

    async def submit_in_a_run():
        supervisor.set(object())
        async with _executor.AsyncBackgroundExecutor({}) as submit:
            submit(note, "task")
            await note("submitter")

    async def note(who):
        order.append(who)

    install_patches()
    await asyncio.create_task(submit_in_a_run())
    assert order == ["submitter", "task"]
