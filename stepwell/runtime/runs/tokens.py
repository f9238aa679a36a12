"""A model's tokens in a run's log, where those that are written together share one record.

That record has the place of the last, and each of the others has an empty one before it. So an
event's id is still its place in the log, and whoever reads on from any of them meets the record.
"""

import time
from collections.abc import Iterator
from typing import Any

from stepwell.core.json.plain import to_json
from stepwell.runtime.runs.chunks import IN_TOKEN

COUNT = "count"
"""In the header of a record that several tokens share: how many."""

_BATCH_CHARACTERS = 2000
_CHARACTERS_BESIDE_TEXT = 10


class TokenBatch:
    """Tokens of one call of a model, with nothing between them. More than one are always small."""

    def __init__(self, call: str, text: str) -> None:
        self.call = call
        self.texts = [text]
        self.times = [time.monotonic()]
        self._chunks: list[dict[str, Any] | None] = [None]
        self._size = len(text)

    def add(self, call: str, text: str) -> bool:
        size = self._size + len(text) + _CHARACTERS_BESIDE_TEXT
        if call != self.call or size > _BATCH_CHARACTERS:
            return False
        self._size = size
        self.texts.append(text)
        self.times.append(time.monotonic())
        self._chunks.append(None)
        return True

    def add_chunk(self, chunk: dict[str, Any]) -> bool:
        """Give the last token its chunk, if there is room for one."""
        size = len(to_json(chunk)) if chunk else 0
        if self._chunks[-1] is not None or size > _BATCH_CHARACTERS:
            return False
        self._size += size
        self._chunks[-1] = chunk
        return True

    def data(self) -> dict[str, Any]:
        if len(self.texts) == 1:
            return _token(self.call, self.texts[0], self._chunks[0])
        last = self.times[-1]
        earlier = [int((last - each) * 1000) for each in self.times]
        return {"call": self.call, "texts": self.texts, "chunks": self._chunks, "earlier": earlier}


def tokens_in(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The data of each token of a shared record, as it would be stored by itself."""
    call = data["call"]
    return (_token(call, *each) for each in zip(data["texts"], data["chunks"], strict=True))


def times_in(header: dict[str, Any], data: dict[str, Any]) -> Iterator[int]:
    """When each token of a shared record came. None is dated before the event that it follows."""
    return (max(header["at"] - each, header["since"]) for each in data["earlier"])


def _token(call: str, text: str, chunk: dict[str, Any] | None) -> dict[str, Any]:
    if chunk is None:
        return {"text": text, "call": call}
    return {"text": text, "call": call, IN_TOKEN: chunk}
