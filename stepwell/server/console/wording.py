"""Values as short text. What a run holds can be megabytes, so nothing here reads it all."""

import json
from collections.abc import Callable
from typing import Any

from langgraph.constants import START

from stepwell.config.printable import printable
from stepwell.skills.names import short

_HANDLER = "__error_handler__"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def as_json(value: Any, most: int = 4000, indent: int | None = 2) -> str:
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False, indent=indent).iterencode(value):
        if len(text := text + piece) > most:
            break
    return clipped(text, most)


def as_text(value: Any, most: int = 4000) -> str:
    return clipped(value, most) if isinstance(value, str) else as_json(value, most)


def excerpt(value: Any, most: int = 160) -> str:
    """One line. Of a conversation, the last message."""
    match value:
        case [*_, {"type": str(role), "content": content} as message]:
            calls = [call.get("name") for call in _objects(message.get("tool_calls"))]
            value = f"{role}: {as_text(content or calls, most)}"
    text = value if isinstance(value, str) and value else as_json(value, most, None)
    return clipped(" ".join(text[: 4 * most].split()), most)


def brief(value: Any) -> str:
    """A few words. Memories and passages in state are shown beside it already."""
    match value:
        case [{"text": str(), "source": str(), "collection": str()}, *_]:
            return count(len(value), "passage")
        case [{"text": str(), "provenance": dict()}, *_]:
            return count(len(value), "memory", "memories")
    return excerpt(value, 60)


def answer(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else excerpt(value)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def cost(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def step_name(name: str) -> str:
    """Without the names that LangGraph makes up."""
    name = name.replace("__default_error_handler__", "on error").replace(START, "start")
    return name.replace(_HANDLER, "on error in ")


def diff_line(line: str) -> str:
    return {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "same")


FILTERS: dict[str, Callable[..., str]] = {
    each.__name__: each
    for each in (
        *(clipped, as_json, as_text, excerpt, brief, answer, printable, short),
        *(count, duration, cost, step_name, diff_line),
    )
}
