"""Deleting the parts that nothing uses, in short scripts, while a run goes on writing.

What is unused is worked out here, from reads that a writer may overtake. So for as long as the
thread's trimmer exists, `store_parts` notes there each part that a write relies on, and those stay.
"""

import asyncio
from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import Literal

from stepwell.runtime.checkpoints import scripts
from stepwell.runtime.checkpoints.thread import Thread

AT_ONCE = 500
"""How many records or parts one script handles."""


async def sweep_parts(thread: Thread) -> None:
    records = [await _children(thread, kind) for kind in ("checkpoints", "writes")]
    roots = (digest for kind in records for digests in kind.values() for digest in digests)
    await _sweep(thread, "parts", roots)


async def sweep_payloads(thread: Thread) -> None:
    if (used := await scripts.read_payload_uses(thread.redis, thread.id, thread.fence)) is not None:
        await _sweep(thread, "payloads", used)


async def _sweep(
    thread: Thread, kind: Literal["parts", "payloads"], roots: Iterable[bytes]
) -> None:
    unused = await asyncio.to_thread(_unused, await _children(thread, kind), roots)
    for at in range(0, len(unused), AT_ONCE):
        some = unused[at : at + AT_ONCE]
        if not await scripts.drop_parts(thread.redis, thread.id, thread.fence, kind, some):
            return


async def _children(thread: Thread, kind: scripts.Stored) -> dict[bytes, list[bytes]]:
    fields = await scripts.list_stored(thread.redis, thread.id, kind)
    children: list[list[bytes]] = []
    for at in range(0, len(fields), AT_ONCE):
        children += await scripts.read_children(
            thread.redis, thread.id, kind, fields[at : at + AT_ONCE]
        )
    return dict(zip(fields, children, strict=True))


def _unused(children: dict[bytes, list[bytes]], roots: Iterable[bytes]) -> list[bytes]:
    """Each before its descendants, so that whichever are left when a sweep stops are whole."""
    unused, ahead = dict(children), list(roots)
    while ahead:
        if (digest := ahead.pop()) not in children:
            return []  # What a missing part referred to is unknown.
        ahead += unused.pop(digest, ())
    children_first = TopologicalSorter(unused).static_order()
    return [digest for digest in children_first if digest in unused][::-1]
