"""Small graphs and checkpoints that the checkpointer's tests share."""

import random
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.graph import START, StateGraph, add_messages


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


CHANNELS = {
    "add_messages": add_messages,
    "delta": DeltaChannel(add_batches, snapshot_frequency=5),
    "transcript": TranscriptChannel,
}


def text(seed, size=1024):
    return random.Random(seed).randbytes(size // 2).hex()


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def chat(saver, channel="add_messages", *, nested=False):
    state = TypedDict("State", {"messages": Annotated[list, CHANNELS[channel]]})  # noqa: UP013

    def reply(state):
        return {"messages": [AIMessage(text(state["messages"][-1].content))]}

    def graph(node):
        return StateGraph(state).add_node("reply", node).add_edge(START, "reply")

    return graph(graph(reply).compile() if nested else reply).compile(checkpointer=saver)


async def say(graph, thread, *turns, run=None):
    for turn in turns:
        config = on(thread) | {"metadata": {"run_id": run or f"run-{turn}"}}
        state = await graph.ainvoke(
            {"messages": [HumanMessage(text(turn))]}, config, durability="sync"
        )
    return [message.content for message in state["messages"]]


async def heard(graph, thread):
    state = await graph.aget_state(on(thread))
    return [message.content for message in state.values.get("messages", [])]


def conversation(*turns):
    return [line for turn in turns for line in (text(turn), text(text(turn)))]


async def put(saver, parent, values, *, id=None, **metadata):
    """Store a checkpoint in which every channel is new."""
    versions = dict.fromkeys(values, 1)
    checkpoint = generate_checkpoint(
        checkpoint_id=id, channel_values=values, channel_versions=versions
    )
    return await saver.aput(parent, checkpoint, metadata, versions)


async def values_of(saver, config):
    return (await saver.aget_tuple(config)).checkpoint["channel_values"]
