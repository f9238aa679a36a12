"""Recordings from conversations in OpenAI's, Anthropic's or LangChain's shape.

A file of them is JSON or JSON Lines, of messages or of whole conversations.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepwell.config.limits import MEBIBYTE
from stepwell.core.errors import InvalidInputError
from stepwell.core.files import read_at_most
from stepwell.core.json.tool_results import error_in, parsed
from stepwell.core.text import decode_text
from stepwell.improve.extraction.sources.recordings import Call, Recording
from stepwell.skills.reading.names import storable

_AGREES = re.compile(
    r"\W*(?:y|yes|yep|yeah|ok|okay|sure|approved?|confirm(?:ed)?|go ahead|(?:please )?do it)\b",
    re.IGNORECASE,
)
_INVITES = re.compile(
    r"(?:any|some)thing else|(?:how|what)(?: else)? (?:can|may) I (?:help|assist|do)", re.IGNORECASE
)
# What an agent's loop tells the model in place of a result, or before one.
_NOT_MADE = re.compile(
    r"A person rejected this call|Error: .{0,2000}The call was not made\.", re.DOTALL
)
_EDITED = re.compile(r"A person changed the arguments to (.*?)\. The result:\n")

MAX_BYTES = 32 * MEBIBYTE
_NOT_SPACE = re.compile(r"\S")
_SHAPE = "Give OpenAI or Anthropic messages, with their tool calls and results."


class Said(NamedTuple):
    by_user: bool
    text: str


class Asked(NamedTuple):
    id: str
    tool: str
    arguments: Any


class Answered(NamedTuple):
    id: str
    text: str
    is_error: bool


Entry = Said | Asked | Answered


def entries(messages: Iterable[Any]) -> list[Entry]:
    return [entry for message in messages for entry in _entries(message)]


def last_task(conversation: Sequence[Entry]) -> Sequence[Entry]:
    """The entries from the user's last message that was no answer to the assistant."""
    starts = (
        at
        for at, entry in enumerate(conversation)
        if isinstance(entry, Said) and entry.by_user and not _follows_question(conversation, at)
    )
    return conversation[max(starts, default=0) :]


def as_recording(conversation: Sequence[Entry], source: str, user: str | None = None) -> Recording:
    """A conversation's calls, in the order of asking. One without a result is left out."""
    said: list[str] = []
    calls: dict[int, Call] = {}
    waiting: dict[str, list[tuple[int, Asked, bool]]] = {}
    agreed = False
    for at, entry in enumerate(conversation):
        match entry:
            case Said(True, text):
                ends_greeting = not waiting and _INVITES.search(_line_before(conversation, at))
                said.insert(0 if ends_greeting else len(said), text)
                agreed = _follows_question(conversation, at) and bool(_AGREES.match(text))
            case Asked(id):
                waiting.setdefault(id, []).append((at, entry, agreed))
            case Answered(id) if waiting.get(id):
                position, asked, confirmed = waiting[id].pop(0)
                if call := _call(asked, entry, confirmed):
                    calls[position] = call
                agreed = False
    return Recording(source, said, [calls[at] for at in sorted(calls)], user)


def _follows_question(conversation: Sequence[Entry], at: int) -> bool:
    """Whether a question about the work came before. "Anything else?" invites a new request."""
    line = _line_before(conversation, at)
    return "?" in line and not _INVITES.search(line)


def _line_before(conversation: Sequence[Entry], at: int) -> str:
    match conversation[at - 1] if at else None:
        case Said(False, text):
            return text.rstrip().rpartition("\n")[2]
    return ""


def _call(asked: Asked, answer: Answered, confirmed: bool) -> Call | None:
    arguments, text = asked.arguments or {}, answer.text
    if edited := _EDITED.match(text):
        arguments, text = edited[1], text[edited.end() :]
    # Through text even if they are none, which applies the limits on depth and size.
    arguments = parsed(arguments if isinstance(arguments, str) else json.dumps(arguments))
    if not isinstance(arguments, dict) or _NOT_MADE.match(text):
        return None
    error = error_in(text)
    failed = answer.is_error or error is not None
    return Call(asked.tool, arguments, text if error is None else error, failed, confirmed)


def _entries(message: Any) -> Iterator[Entry]:
    match message:
        case {"message": dict() as inner} | {"type": str(), "data": dict() as inner}:
            yield from _entries(inner)
        case {"type": "constructor", "kwargs": dict() as inner}:  # As LangChain's `dumpd` has it.
            yield from _entries(inner)
        case {"type": "function_call", "name": str(name)}:
            yield Asked(str(message.get("call_id")), name, message.get("arguments"))
        case {"type": "function_call_output"}:
            yield Answered(str(message.get("call_id")), _text(message.get("output")), False)
        case {"role": "tool" | "function"} | {"type": "tool"}:
            id = message.get("tool_call_id") or ""
            yield Answered(str(id), _text(message.get("content")), message.get("status") == "error")
        case {"role": "user" | "human"} | {"type": "human"}:
            yield from _content(message.get("content"), by_user=True)
        case {"role": "assistant" | "ai"} | {"type": "ai"}:
            blocks = list(_content(message.get("content"), by_user=False))
            # LangChain has Anthropic's calls in both places.
            listed = list(_listed_calls(message))
            yield from (block for block in blocks if not (listed and isinstance(block, Asked)))
            yield from listed


def _listed_calls(message: dict[str, Any]) -> Iterator[Asked]:
    calls = message.get("tool_calls") or [message.get("function_call")]
    for call in calls if isinstance(calls, list) else ():
        match call:
            case {"function": {"name": str(name)} as function} | ({"name": str(name)} as function):
                arguments = function.get("arguments", function.get("args"))
                yield Asked(str(call.get("id") or ""), name, arguments)


def _content(content: Any, *, by_user: bool) -> Iterator[Entry]:
    blocks = content if isinstance(content, list) else [content]
    results = [
        Answered(str(b.get("tool_use_id")), _text(b.get("content")), b.get("is_error") is True)
        for b in blocks
        if isinstance(b, dict) and b.get("type") == "tool_result"
    ]
    yield from results
    if text := "\n".join(filter(None, map(_words, blocks))).strip():
        yield Said(by_user, text)
    for block in blocks:
        match block:
            case {"type": "tool_use", "name": str(name)}:
                yield Asked(str(block.get("id")), name, block.get("input"))


def _words(block: Any) -> str | None:
    match block:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
    return None


def _text(content: Any) -> str:
    blocks = content if isinstance(content, list) else [content]
    if any(isinstance(block, dict) and _words(block) for block in blocks):
        return "\n".join(filter(None, map(_words, blocks)))
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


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
    """The conversations in a file. Messages that stand side by side are one."""
    found, loose = [], []
    for value in values:
        match value:
            case {"messages": list(inner)} | {"input": list(inner)} | list(inner):
                found += _conversations(inner)
            case _:
                loose.append(value)
    return [*found, loose] if loose else found
