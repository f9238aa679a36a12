"""Recordings from a file: JSON or JSON Lines, of messages or of whole conversations."""

import json
import re
from pathlib import Path
from typing import Any

from stepwell.config.limits import MEBIBYTE
from stepwell.core.errors import InvalidInputError
from stepwell.core.files import read_at_most
from stepwell.core.text import decode_text
from stepwell.improve.extraction.sources.messages import as_recording, entries
from stepwell.improve.extraction.sources.recordings import Recording
from stepwell.skills.reading.names import storable

MAX_BYTES = 32 * MEBIBYTE
_NOT_SPACE = re.compile(r"\S")
_SHAPE = "Give OpenAI or Anthropic messages, with their tool calls and results."


def read_transcript(path: Path) -> list[Recording]:
    name = storable(str(path))
    text = decode_text(read_at_most(path, MAX_BYTES), name)
    try:
        conversations = _conversations(_values(text, name))
        recordings = [
            as_recording(entries(messages), f"{name}, conversation {number}")
            for number, messages in enumerate(conversations, 1)
        ]
    except RecursionError:
        raise InvalidInputError(f"{name} is nested too deeply to read.", _SHAPE) from None
    if not any(recording.calls for recording in recordings):
        raise InvalidInputError(f"{name} holds no tool call that has a result.", _SHAPE)
    return recordings


def _values(text: str, name: str) -> list[Any]:
    """One value after another, which covers JSON Lines and files that were joined."""
    decoder, values, at = json.JSONDecoder(strict=False), [], 0
    try:
        while start := _NOT_SPACE.search(text, at):
            value, at = decoder.raw_decode(text, start.start())
            values.append(value)
    except ValueError as error:
        raise InvalidInputError(f"{name} is not JSON or JSON Lines: {error}.", _SHAPE) from None
    return values


def _conversations(values: list[Any]) -> list[list[Any]]:
    """Messages that stand side by side are one conversation."""
    found, loose = [], []
    for value in values:
        match value:
            case {"messages": list(inner)} | {"input": list(inner)} | list(inner):
                found += _conversations(inner)
            case _:
                loose.append(value)
    return [*found, loose] if loose else found
