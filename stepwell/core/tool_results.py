"""Reading what a tool gave, the same way in a graph and in a recording."""

import json
import re
from contextlib import suppress
from typing import Any

from stepwell.config import limits
from stepwell.core.plain import strictly_plain

_ERROR = re.compile(r"\s*error\s*:\s*", re.IGNORECASE)


def parsed(text: str) -> Any:
    """Only objects and lists: the text `1.10` is not the number 1.1."""
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return strictly_plain(json.loads(text), "It", limits.INPUT_BYTES)
    return text


def error_in(text: str) -> str | None:
    """Many tools return an error and do not raise it."""
    if prefix := _ERROR.match(text):
        return text[prefix.end() :]
    result = parsed(text)
    return text if isinstance(result, dict) and result.get("error") else None
