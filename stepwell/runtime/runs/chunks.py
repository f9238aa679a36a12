"""LangGraph's stream, as a run's log keeps it: one event a chunk, of the type `chunk.MODE`.

A message's chunk that directly follows a `token` event is stored inside that event.
"""

from typing import Any

from pydantic import BaseModel

from stepwell.config import limits
from stepwell.core.json.plain import plain

CHUNK = "chunk."

MESSAGES = f"{CHUNK}messages"

CHECKPOINT = f"{CHUNK}checkpoint"
"""No chunk, but a mark: all that was streamed up to this checkpoint comes before it."""

PAUSED = f"{CHUNK}paused"
"""No chunk either: the state at a pause, and which of its keys are the output."""

IN_TOKEN = "chunk"
"""The key of a `token` event's data that holds a chunk."""


class MessagePacker:
    """A token comes with a whole message and its step's metadata. Only what changed is stored."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Any]] = {}
        self._last_id: str | None = None
        self._goes_on = False

    def pack(self, namespace: tuple[str, ...], message: object, metadata: object) -> dict[str, Any]:
        """A message's first chunk whole. A later one as its content, and the fields that differ."""
        stored = self._new_content(message) or self._converted(namespace, message, metadata)
        id = stored["id"] if "changes" in stored else stored["data"][0].get("id")
        self._goes_on, self._last_id = id == self._last_id, id
        return stored

    def for_token(self, stored: dict[str, Any], text: str) -> dict[str, Any]:
        """The changes that were just packed, less what a reader of that token knows."""
        changes: dict[str, Any] = stored["changes"].copy()
        if changes["content"] == text:
            del changes["content"]
        if not self._goes_on:
            changes["id"] = stored["id"]
        return changes

    def _new_content(self, message: object) -> dict[str, Any] | None:
        """Most chunks differ from the last in their content alone, and need not be converted."""
        if not isinstance(message, BaseModel) or message.model_extra:
            return None
        fields = vars(message)
        try:
            id, content = fields["id"], fields["content"]
            if fields != self._open[id] | {"content": content}:
                return None
        except Exception:  # noqa: BLE001 - it is the first, or has a value that cannot be compared
            return None
        is_plain = type(content) is str and len(content) < limits.EVENT_BYTES
        return {"id": id, "changes": {"content": content if is_plain else plain(content)}}

    def _converted(
        self, namespace: tuple[str, ...], given: object, metadata: object
    ) -> dict[str, Any]:
        message = plain(given)
        previous = self._open.get(message.get("id", ""))
        if previous is None or previous.keys() != message.keys() or "content" not in message:
            stored: dict[str, Any] = {"ns": list(namespace)} if namespace else {}
            stored["data"] = [message, plain(metadata)]
        else:
            changes = {key: value for key, value in message.items() if previous[key] != value}
            stored = {"id": message["id"], "changes": changes | {"content": message["content"]}}
        if has_more(message):
            self._open[message["id"]] = message
        else:
            self._open.pop(message.get("id", ""), None)
        return stored


class MessageUnpacker:
    """Reads a segment's message chunks, from the first."""

    def __init__(self) -> None:
        self._open: dict[str, dict[str, Any]] = {}
        self._last_id = ""

    def unpack(self, stored: dict[str, Any]) -> dict[str, Any]:
        chunk = stored
        if "changes" in stored:
            previous = self._open.pop(stored["id"])
            message, metadata = previous["data"]
            chunk = previous | {"data": [message | stored["changes"], metadata]}
        message = chunk["data"][0]
        self._last_id = message.get("id")
        if has_more(message):
            self._open[message["id"]] = chunk
        return chunk

    def last(self) -> dict[str, Any]:
        """The last chunk, of a message that has more."""
        return self._open[self._last_id]

    def in_token(self, token: dict[str, Any]) -> dict[str, Any] | None:
        """The chunk that a `token` event holds, if any, as it would be stored by itself."""
        if (changes := token.get(IN_TOKEN)) is None:
            return None
        id = changes.get("id", self._last_id)
        return {"id": id, "changes": {"content": token["text"]} | changes}


def has_more(message: dict[str, Any]) -> bool:
    is_chunk = str(message.get("type")).endswith("Chunk") and "id" in message
    return is_chunk and message.get("chunk_position") != "last"
