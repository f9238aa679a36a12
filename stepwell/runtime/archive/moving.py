"""Moving keys to the blob store. They leave Redis once they are stored, if nothing changed them."""

import secrets
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from stepwell.blobs.store import Blobs, in_thread
from stepwell.core.loops import all_to_the_end
from stepwell.db.database import Partition
from stepwell.db.scripts import Duration, script
from stepwell.runtime.archive import bundle
from stepwell.runtime.archive.bundle import Page

_MOVES_AT_ONCE = 8


class Key(NamedTuple):
    """One of an owner's keys, with its first items."""

    part: str
    kind: str
    size: int
    cursor: str
    items: list[bytes]


class Move(NamedTuple):
    owner: str
    namespace: str
    keys: list[Key]


async def move_due(
    redis: Partition, blobs: Callable[[str], Blobs], after: float, stay: float
) -> None:
    """Archive all of a tenant's runs and threads that have been idle for `after` seconds.

    Keys that were brought back `stay` that long, since whoever asked for them may need others too.
    """

    async def move_one() -> bool:
        has_more, move = await begin_move(redis, after, stay, secrets.token_hex())
        if move:
            await finish(redis, blobs(move.namespace), move)
        return has_more

    async def move_all() -> None:
        while await move_one():
            pass

    if await move_one():
        await all_to_the_end(move_all() for _ in range(_MOVES_AT_ONCE))


async def finish(redis: Partition, blobs: Blobs, move: Move) -> None:
    try:
        with bundle.Writer() as writer:
            pages = []
            for part, kind, size, cursor, items in _request_last(move.keys):
                pages.append(Page(part, kind, size, items))
                while cursor != "0":
                    await in_thread(writer.add, pages)
                    cursor, items = await _read_page(redis, move.owner, part, kind, cursor)
                    pages = [Page(part, kind, size, items)]
            await in_thread(writer.store, blobs, pages)
    except Exception:
        await _end_move(redis, move.owner, move.namespace, False)
        raise
    await _end_move(redis, move.owner, move.namespace, True)


def _request_last(keys: list[Key]) -> list[Key]:
    """A list reads only a bundle's first pages, and a run's request may be megabytes."""
    first, *others = keys
    fields = dict(zip(first.items[::2], first.items[1::2], strict=False))
    if first.part != "data" or b"request" not in fields:
        return keys
    request = first._replace(cursor="0", items=[b"request", fields.pop(b"request")])
    return [first._replace(items=[*chain(*fields.items())]), *others, request]


@script
async def begin_move(
    redis: Partition, after: Duration, stay: Duration, token: str
) -> tuple[bool, Move | None]:
    """Whether more may be due, and the next move. Keys that are stored already just leave."""


@script
async def _read_page(
    redis: Partition, owner: str, part: str, kind: str, cursor: str
) -> tuple[str, list[bytes]]: ...


@script
async def _end_move(redis: Partition, owner: str, namespace: str, is_stored: bool) -> None: ...
