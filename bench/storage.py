"""What a long conversation costs in Redis: `python -m bench.storage [--turns 200 2000]`.

Each turn adds two 1 KB messages of random text through a new checkpointer, as a delivery does, and
stores the whole list as the run's output. Sizes are Redis's own MEMORY USAGE, history included.
"""

import argparse
import asyncio
import random
import tempfile
import time
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from pydantic import SecretStr

from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import UNFENCED
from stepwell.runtime.payloads import Payloads
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer
from tests.support.redis_server import RedisServer

CONFIG = {"configurable": {"thread_id": "chat"}}
RANDOM = random.Random(0)


def kilobyte():
    return RANDOM.randbytes(512).hex()


def add_batches(messages, batches):
    return add_messages(messages, [message for batch in batches for message in batch])


def chat(channel=add_messages, nested=False):
    class State(TypedDict):
        messages: Annotated[list, channel]

    def around(step):
        return StateGraph(State).add_node("reply", step).add_edge(START, "reply").compile()

    graph = around(lambda state: {"messages": [AIMessage(kilobyte())]})
    return around(graph) if nested else graph


CASES = {
    "add_messages": (chat(), None),
    "subgraph": (chat(nested=True), None),
    "DeltaChannel": (chat(DeltaChannel(add_batches)), None),
    "TranscriptChannel": (chat(TranscriptChannel), None),
    "encrypted": (chat(), SecretStr("k" * 32)),
}


async def turn(graph, saver):
    started = time.perf_counter()
    state = await graph.copy({"checkpointer": saver}).ainvoke(
        {"messages": [HumanMessage(kilobyte())]}, CONFIG, durability="sync"
    )
    return state["messages"], time.perf_counter() - started


async def megabytes(database, keys, *names):
    sizes = [
        await database.execute("MEMORY", "USAGE", keys.key("thread", "chat", name), "SAMPLES", 0)
        for name in names
    ]
    return sum(size or 0 for size in sizes) / 1e6


async def measure(database, case, marks, compare):
    graph, key = CASES[case]
    keys, cipher, peer = Keyspace.of_tenant("bench", case), Cipher(key), InMemorySaver()
    payloads = Payloads(database, keys, cipher)
    ours = theirs = 0.0
    for count in range(1, max(marks) + 1):
        saver = RedisCheckpointer(database, keys, StateSerializer(cipher))
        messages, seconds = await turn(graph, saver)
        ours += seconds
        await payloads.put("chat", {"messages": [vars(each) for each in messages]}, UNFENCED)
        if count <= compare:
            theirs += (await turn(graph, peer))[1]
        if count in marks:
            state = await megabytes(database, keys, "checkpoints", "order", "writes", "parts")
            outputs = await megabytes(database, keys, "payloads")
            line = f"{case:18} {count:5} turns  state {state:6.2f} MB  outputs {outputs:5.2f} MB"
            if count <= compare:
                line += f"  InMemorySaver {held_by(peer):6.1f} MB, time {ours / theirs:.2f}x"
            print(line, flush=True)


def held_by(peer):
    values = [*peer.blobs.values()]
    values += (write[2] for writes in peer.writes.values() for write in writes.values())
    values += (blob for entries in peer.transcript_entries.values() for _, blob in entries.values())
    for namespace in peer.storage["chat"].values():
        values += (blob for saved in namespace.values() for blob in saved[:2])
    return sum(len(data) for _, data in values) / 1e6


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[200])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--compare", type=int, default=200, help="turns to run on InMemorySaver")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        database = Database(server.url, patience=5)
        for case in options.cases:
            await measure(database, case, options.turns, options.compare)
        await database.aclose()


if __name__ == "__main__":
    asyncio.run(main())
