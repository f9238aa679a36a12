"""Run inputs, outputs and event data: plain JSON, whose big values are stored once per thread.

A *record* frames one: a line of JSON that scripts can read, then the payload.
"""

import json
from typing import Any

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.json.plain import from_json, to_json
from stepwell.core.process import budget
from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace
from stepwell.runtime.checkpoints import scripts
from stepwell.runtime.checkpoints.parts import KnownParts, Parts, Splitter, known_parts
from stepwell.runtime.fence import Fence
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.pieces import Piece, seal, unseal_one

_INLINE_BYTES = 2048
_PARTS_WORTH_ASKING = 64


class Payloads:
    """Turns JSON values into bytes for the caller to store, and back."""

    def __init__(
        self, database: Database, keys: Keyspace, cipher: Cipher, known: KnownParts | None = None
    ) -> None:
        """With `known` from earlier runs, a long conversation's output is not cut up afresh."""
        self._redis = Partition(database, keys)
        self._cipher = cipher
        self._known = known or known_parts()

    def pack(self, value: Any) -> bytes:
        """The whole value, which `get` reads without Redis."""
        return seal(self._cipher, [Piece(_checked_json(value))])

    async def put(self, thread: str, value: Any, fence: Fence) -> bytes:
        """A small value whole, or a reference to parts that last as long as the fence's run."""
        text = _checked_json(value)
        if len(text) <= _INLINE_BYTES:
            return seal(self._cipher, [Piece(text)])
        known = self._known(self._redis.keys.key(thread))
        while True:
            splitter = Splitter(self._cipher, known)
            piece = splitter.split(value, text)
            if len(splitter.new) > _PARTS_WORTH_ASKING:
                # A thread's earlier runs, on other workers, have usually stored most of them.
                splitter.rely_on(await scripts.find_payloads(self._redis, thread, splitter.new))
            used = b"".join(piece.children)
            if await scripts.put_payload(self._redis, thread, fence, used, *splitter.arguments()):
                known.update(splitter.new, splitter.relied_on)
                return seal(self._cipher, [piece])
            known.clear()

    async def get(self, thread: str, packed: bytes) -> Any:
        piece = unseal_one(self._cipher, packed)
        digests = piece.children
        found = (
            await scripts.read_parts(self._redis, thread, "payloads", digests) if digests else []
        )
        if found is None:
            raise NotFoundError(f"Thread '{thread}' was deleted or has expired, with its data.")
        return await budget.compute(from_json, await Parts(self._cipher, found).join(piece))


def _checked_json(value: Any) -> bytes:
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"The value cannot be stored as JSON: {error}.",
            "Use only dicts, lists, strings, numbers, booleans and None.",
        ) from None


def join_record(header: dict[str, Any], payload: bytes) -> bytes:
    return json.dumps(header).encode() + b"\n" + payload


def split_record(record: bytes) -> tuple[dict[str, Any], bytes]:
    header, _, payload = record.partition(b"\n")
    return json.loads(header), payload
