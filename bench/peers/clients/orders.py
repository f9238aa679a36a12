"""How every client is timed: an order for load comes on stdin, and its times leave on stdout."""

import asyncio
import json
import os
import sys
import time
from itertools import zip_longest

from bench.load import STEPS, drive

# Some libraries log to stdout, which from here on goes to stderr instead.
_replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


async def take_orders(count_from):
    """`count_from` takes a number through the ten steps, and gives what came out."""

    async def checked(number):
        result = await count_from(number)
        assert result == number + STEPS, f"{number} became {result!r}"

    await _serve(checked, [])


async def take_orders_for_turns(stream):
    """`stream` asks the agent a question, and gives the type and content of each message."""
    from bench.skills.streamed.graph import TOOLS, tokens_of

    first_tokens = []

    async def checked(number):
        started, heard = time.perf_counter(), []
        async for kind, content in stream(str(number)):
            if content and not heard:
                first_tokens.append(time.perf_counter() - started)
            if content:
                heard.append("tool" if kind.lower().startswith("tool") else content)
        replies = [[*tokens_of(number, reply), "tool"] for reply in range(len(TOOLS) + 1)]
        expected = [token for reply in replies for token in reply][:-1]
        for got, wanted in zip_longest(heard, expected):
            assert got == wanted, f"chat {number} streamed {got!r} in place of {wanted!r}"

    await _serve(checked, first_tokens)


async def _serve(work, first_tokens):
    async def in_time(number):
        await asyncio.wait_for(work(number), 120)

    while line := await asyncio.to_thread(sys.stdin.readline):
        first_tokens.clear()
        times = await drive(in_time, **json.loads(line))
        print(json.dumps([*times, first_tokens]), file=_replies, flush=True)
