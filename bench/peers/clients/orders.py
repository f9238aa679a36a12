"""How every client is timed: an order for load comes on stdin, and its times leave on stdout."""

import asyncio
import json
import os
import sys

from bench.load import STEPS, drive

# Some libraries log to stdout, which from here on goes to stderr instead.
_replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


async def take_orders(count_from):
    """`count_from` takes a number through the ten steps, and gives what came out."""

    async def checked(number):
        result = await asyncio.wait_for(count_from(number), 120)
        assert result == number + STEPS, f"{number} became {result!r}"

    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await drive(checked, **json.loads(line))), file=_replies, flush=True)
