"""LangGraph's stream, as a run's log keeps it: one event a chunk, of the type `chunk.MODE`."""

from typing import Any

from stepwell.runtime.payloads import split_record

CHUNK = "chunk."

CHECKPOINT = f"{CHUNK}checkpoint"
"""No chunk, but a mark: all that was streamed up to this checkpoint comes before it."""

PAUSED = f"{CHUNK}paused"
"""No chunk either: the state at a pause, and which of its keys are the output."""


def is_chunk(record: bytes) -> bool:
    """Chunks repeat what the other events say, so only LangGraph's API shows them."""
    return bool(split_record(record)[0]["type"].startswith(CHUNK))


class MessagePacker:
    """A token comes with a whole message and its step's metadata. Only what changed is stored."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Any]] = {}

    def changes(self, message: dict[str, Any]) -> dict[str, Any] | None:
        """The fields that differ from the last chunk of this message. None if it must go whole."""
        previous = self._open.get(message.get("id", ""))
        if previous is None or previous.keys() != message.keys():
            return None
        return {key: value for key, value in message.items() if previous[key] != value}

    def note(self, message: dict[str, Any]) -> None:
        if has_more(message):
            self._open[message["id"]] = message
        else:
            self._open.pop(message.get("id", ""), None)


class MessageUnpacker:
    """Reads a segment's message chunks, from the first."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Any]] = {}

    def unpack(self, stored: dict[str, Any]) -> dict[str, Any]:
        chunk = stored
        if "changes" in stored:
            previous = self._open.pop(stored["id"])
            message, metadata = previous["data"]
            chunk = previous | {"data": [message | stored["changes"], metadata]}
        if has_more(chunk["data"][0]):
            self._open[chunk["data"][0]["id"]] = chunk
        return chunk


def has_more(message: dict[str, Any]) -> bool:
    is_chunk = str(message.get("type")).endswith("Chunk") and "id" in message
    return is_chunk and message.get("chunk_position") != "last"
