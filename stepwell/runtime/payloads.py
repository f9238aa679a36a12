"""Run inputs, outputs and event data: plain JSON, whose big values are stored once per thread.

A *record* frames one: a line of JSON that scripts can read, then the payload.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pydantic_core

from stepwell.blobs.store import Blobs, no_blobs
from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.json.plain import Json, from_json, to_json
from stepwell.core.process import budget
from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace
from stepwell.runtime.archive.packs import Packs
from stepwell.runtime.checkpoints import scripts
from stepwell.runtime.checkpoints.parts import Parts, Splitter
from stepwell.runtime.checkpoints.recent import Recent
from stepwell.runtime.fence import Fence
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.pieces import Piece, seal, unseal_one

T = TypeVar("T")

_INLINE_BYTES = 2048
_PARTS_WORTH_ASKING = 64


class Payloads:
    """Turns JSON values into bytes for the caller to store, and back."""

    def __init__(
        self,
        database: Database,
        keys: Keyspace,
        cipher: Cipher,
        recent: Recent | None = None,
        blobs: Callable[[str], Blobs] = no_blobs,
    ) -> None:
        self._redis = Partition(database, keys)
        self._cipher = cipher
        self._packs = Packs(self._redis, blobs)
        self._recent = recent or Recent()

    def pack(self, value: Any) -> bytes:
        """The whole value, which `get` reads without Redis."""
        return seal(self._cipher, [Piece(_checked(to_json, value))])

    def unpack(self, packed: bytes) -> Any:
        """A short value that `pack` made."""
        return _from_short_json(unseal_one(self._cipher, packed).template)

    async def put(self, thread: str, value: Any, fence: Fence) -> bytes:
        """A small value whole, or a reference to parts that last as long as the fence's run."""
        data = _checked(Json.of, value)
        if data.text and data.size <= _INLINE_BYTES:
            return seal(self._cipher, [Piece(data.text)])
        known = self._recent.stored(self._key(thread))
        while True:
            splitter = Splitter(self._cipher, known)
            # A thread's earlier runs, on other workers, have usually stored most of it.
            if blocks := {*map(splitter.digest_of, data.spans)} - known:
                known.update(await scripts.find_payloads(self._redis, thread, blocks))
            piece = splitter.split(data)
            if len(splitter.new) > _PARTS_WORTH_ASKING:
                splitter.rely_on(await scripts.find_payloads(self._redis, thread, splitter.new))
            used = b"".join(piece.children)
            put = partial(scripts.put_payload, self._redis, thread, fence, used)
            if await splitter.store(self._packs, thread, fence, put):
                known.update(splitter.new, splitter.relied_on)
                return seal(self._cipher, [piece])
            known.clear()

    def get_if_small(self, packed: bytes) -> Any:
        """A value that takes neither Redis nor memory worth counting, or else None."""
        if len(packed) > _INLINE_BYTES:
            return None
        piece = unseal_one(self._cipher, packed)
        return None if piece.children else _from_short_json(piece.template)

    async def get(self, thread: str, packed: bytes) -> Any:
        piece = unseal_one(self._cipher, packed)
        parts = (
            await self._read(thread, piece)
            if piece.children
            else Parts(self._cipher, self._packs, [])
        )
        return await budget.compute(from_json, await parts.join(piece))

    async def _read(self, thread: str, piece: Piece) -> Parts:
        reading = self._recent.reading(self._key(thread))
        found = await scripts.read_parts(
            self._redis, thread, "payloads", reading.held, piece.children
        )
        if found is None:
            raise NotFoundError(f"Thread '{thread}' was deleted or has expired, with its data.")
        return Parts(self._cipher, self._packs, found, reading)

    def _key(self, thread: str) -> str:
        return self._redis.keys.key("thread", thread, "payloads")


def _checked(write: Callable[[Any], T], value: Any) -> T:
    try:
        return write(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"The value cannot be stored as JSON: {error}.",
            "Use only dicts, lists, strings, numbers, booleans and None.",
        ) from None


def _from_short_json(text: bytes) -> Any:
    try:
        return pydantic_core.from_json(text)  # It starts in a fifth of the standard library's time.
    except ValueError:  # It refuses surrogates, and deep nesting.
        return from_json(text)


def join_record(header: dict[str, Any], payload: bytes) -> bytes:
    return json.dumps(header).encode() + b"\n" + payload


def split_record(record: bytes) -> tuple[dict[str, Any], bytes]:
    header, _, payload = record.partition(b"\n")
    return _from_short_json(header), payload
