"""Channels that are rebuilt from earlier checkpoints, which a fork or a prune could cut off."""

import pytest

CHAT = """
from functools import reduce
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import add_messages

def add_batches(old, batches): return reduce(add_messages, batches, old)

class Chat(TypedDict):
    messages: Annotated[list, {channel}]

def reply(state: Chat): return {{"messages": [("ai", str(len(state["messages"])))]}}

graph = StateGraph(Chat).add_node(reply).add_edge(START, "reply")
"""
CHANNELS = {
    "delta": "DeltaChannel(add_batches)",
    "delta with snapshots": "DeltaChannel(add_batches, snapshot_frequency=3)",
    "transcript": "TranscriptChannel",
}


def texts(run):
    return [message["content"] for message in run.output["messages"]]


@pytest.mark.parametrize("channel", CHANNELS)
async def test_a_conversation_stays_whole_through_forks_and_prunes(served, channel):
    stack, threads = served.stack, (await served.sdk("admin")).threads
    skill = await stack.publish(CHAT.format(channel=CHANNELS[channel]))

    async def say(text, thread):
        said = {"messages": [{"role": "user", "content": text}]}
        return await stack.wait(await stack.runs.submit(skill, said, thread=thread))

    async def prune(thread):
        await threads.prune([thread], strategy="keep_latest")

    await say("a", "t")
    second = await say("b", "t")
    before_its_reply = (await stack.threads.history("t"))[1]
    await say("c", "t")

    edits = {"messages": [{"role": "user", "content": "edit"}]}
    fork = await stack.wait(await stack.runs.fork(second.id, before_its_reply.id, edits=edits))
    assert texts(fork) == ["a", "1", "b", "edit", "4"]

    await prune("t")
    assert texts(await say("d", "t")) == ["a", "1", "b", "3", "c", "5", "d", "7"]

    await stack.threads.delete("t")
    await prune(fork.thread)
    assert texts(await say("e", fork.thread)) == ["a", "1", "b", "edit", "4", "e", "6"]
