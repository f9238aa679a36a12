"""What a conversation costs in Redis, all told: `python -m bench.conversation`.

Each turn is a real run of an `add_messages` graph, and adds two 1 KB messages of random text.
Every key counts: the full history, and each run's record, output and events. Redis does not fsync,
which changes no size. bench.storage measures the checkpointer alone.

A turn takes time in proportion to the conversation, so `--turns 200 2000` takes some ten times as
long as the default.
"""

import argparse
import asyncio
import secrets
from contextlib import asynccontextmanager

from langgraph_sdk import get_client

from bench.deployment import Deployment, in_memory
from bench.footprint import bytes_by_kind, print_kinds
from bench.load import against, output_of
from bench.processes import Processes

TARGET_TURNS, TARGET_MEGABYTES, TARGET_GROWTH = 200, 5, 1.2


@asynccontextmanager
async def by_client(deployment):
    async with deployment.connect() as app:
        yield lambda input: output_of(app, "chat", input, thread="chat")


@asynccontextmanager
async def by_streaming(deployment, modes):
    async def turn(input):
        parts = [
            part async for part in sdk.runs.stream("chat", "chat", input=input, stream_mode=modes)
        ]
        return [part.data for part in parts if part.event == "values"][-1]

    async with get_client(url=deployment.start_server(), api_key=None) as sdk:
        await sdk.threads.create(thread_id="chat")
        yield turn


async def converse(turn, client, marks):
    before, first = bytes_by_kind(client), None
    for count in range(1, max(marks) + 1):
        said = secrets.token_hex(512)
        messages = (await turn({"messages": [{"role": "user", "content": said}]}))["messages"]
        assert (len(messages), messages[-2]["content"]) == (2 * count, said)
        if count in marks:
            sizes = bytes_by_kind(client) - before
            megabytes = sizes.total() / 1e6
            line = f"{count:5,} turns {megabytes:7.2f} MB"
            if count == TARGET_TURNS:
                line += f" {against(megabytes, most=TARGET_MEGABYTES)}"
            if first:
                growth, most = megabytes / first[1], TARGET_GROWTH * count / first[0]
                line += f"  {growth:.1f} times that of {first[0]} {against(growth, most=most)}"
            first = first or (count, megabytes)
            print(line)
            print_kinds(sizes, count, "turn")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[200, 600])
    parser.add_argument(
        "--stream", nargs="*", metavar="MODE", help="over HTTP, in `values` and these modes"
    )
    options = parser.parse_args()
    with Processes() as processes:
        deployment = Deployment(processes, "chat", **in_memory(processes))
        deployment.start_worker()
        if options.stream is None:
            caller = by_client(deployment)
        else:
            caller = by_streaming(deployment, ["values", *options.stream])
        async with caller as turn:
            await converse(turn, deployment.redis(), options.turns)


if __name__ == "__main__":
    asyncio.run(main())
