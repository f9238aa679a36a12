"""The Lua scripts that read and write a thread's data.

A *place* is a checkpoint's namespace and id, as `str(Place)` gives them. A script that stores
`parts` stores nothing, and gives False, if one of those that it `relied_on` is gone. One that reads
parts leaves out the descendants of those that its caller has `held`.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from stepwell.db.scripts import Name, Sender, script
from stepwell.runtime.checkpoints.parts import Part
from stepwell.runtime.fence import Fence

Stored = Literal["checkpoints", "writes", "parts", "payloads"]


class Row(NamedTuple):
    """A checkpoint and its writes, under their member of the thread's `order`."""

    member: bytes
    checkpoint: bytes
    batches: list[bytes]


@script
async def put_checkpoint(
    redis: Sender,
    thread: Name,
    fence: Fence,
    namespace: Name,
    id: Name,
    parent: Name,
    checkpoint: bytes,
    changes: bytes,
    relied_on: bytes,
    parts: Iterable[Part],
) -> bool: ...


@script
async def put_writes(
    redis: Sender,
    thread: Name,
    fence: Fence,
    place: str,
    batch: bytes,
    changes: bytes,
    relied_on: bytes,
    parts: Iterable[Part],
) -> bool: ...


@script
async def put_payload(
    redis: Sender, thread: Name, fence: Fence, used: bytes, relied_on: bytes, parts: Iterable[Part]
) -> bool:
    """`used` has the digests that the payload itself refers to, which stay while its run does."""


@script
async def find_payloads(redis: Sender, thread: Name, digests: Iterable[bytes]) -> list[bytes]:
    """Those of the digests that are stored."""


@script
async def read(
    redis: Sender,
    thread: Name,
    upper: str | None,
    lower: str | None,
    count: int,
    with_parts: bool,
    namespace: Name = "",
    held: bytes = b"",
) -> tuple[list[Row], list[bytes] | None]:
    """A range of `order` from the top down, or without one the namespace's latest checkpoint."""


@script
async def read_parts(
    redis: Sender,
    thread: Name,
    kind: Literal["parts", "payloads"],
    held: bytes,
    digests: Iterable[bytes],
) -> list[bytes] | None:
    """These parts and their descendants, each after its digest. None if one is gone."""


@script
async def read_own_parts(
    redis: Sender, thread: Name, digests: Iterable[bytes]
) -> list[bytes] | None:
    """These parts, without their descendants. None if one is gone."""


@script
async def read_orphans(redis: Sender, thread: Name) -> list[tuple[str, list[bytes]]]:
    """Each place that has writes and no checkpoint, with those writes."""


@script
async def copy(
    redis: Sender, thread: Name, fence: Fence, to_thread: Name, bare: str, places: Iterable[str]
) -> bool:
    """Copy `places`, each namespace's latest last. False, with nothing copied, if one is gone."""


@script
async def remove(
    redis: Sender, thread: Name, fence: Fence, heirs: list[str], fields: Iterable[str]
) -> None:
    """Remove each field: a place with its writes, or '<place> <n>' for one task's writes.

    An heir is the place that becomes the latest of its namespace if the latest is removed.
    """


@script
async def drop_checkpoints(
    redis: Sender, thread: Name, fence: Fence, places: Iterable[str]
) -> None:
    """Remove checkpoints that no run goes on from, with their writes. Their parts stay."""


@script
async def list_stored(redis: Sender, thread: Name, kind: Stored) -> list[bytes]:
    """The fields of that hash."""


@script
async def read_children(
    redis: Sender, thread: Name, kind: Stored, fields: Iterable[bytes]
) -> list[list[bytes]]:
    """For each field, the digests that its value refers to."""


@script
async def read_payload_uses(redis: Sender, thread: Name, fence: Fence) -> list[bytes] | None:
    """The digests that the thread's runs refer to. None if it has a run that 0.1.0 began."""


@script
async def drop_parts(
    redis: Sender, thread: Name, fence: Fence, kind: Stored, digests: Iterable[bytes]
) -> bool:
    """All but those that a write has relied on during this trim. False if none may go."""


@script
async def roll_back_files(redis: Sender, thread: Name, fence: Fence, runs: Iterable[str]) -> None:
    """Undo what these runs did to the thread's files."""


@script
async def prune_files(redis: Sender, thread: Name, fence: Fence) -> None:
    """Have a worker drop the earlier versions of the thread's files."""


@script
async def delete(redis: Sender, thread: Name, fence: Fence) -> None: ...


@script
async def scan(redis: Sender, cursor: str, pattern: str) -> tuple[str, list[str]]:
    """SCAN. As a script, it reaches the Cluster node that holds the tenant."""
