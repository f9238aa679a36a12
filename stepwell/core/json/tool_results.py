"""Reading what a tool gave, the same way in a graph and in a recording."""

import json
import re
from contextlib import suppress
from typing import Any

from stepwell.config import limits
from stepwell.core.json.plain import strictly_plain

_ERROR = re.compile(r"\s*error\s*:\s*", re.IGNORECASE)
# What `run_script` writes after a script's output.
STDERR = "[stderr]\n"
_SCRIPT_SUCCEEDED = "\n[exit status 0]"
_SCRIPT_FAILED = re.compile(r"^\[exit status -?[1-9]\d*\]\Z", re.MULTILINE)


def parsed(text: str) -> Any:
    """The JSON object or list in a text, or else the text: `1.10` is not the number 1.1."""
    if text.lstrip()[:1] in ("{", "["):
        is_script = text.endswith(_SCRIPT_SUCCEEDED)
        output = text.removesuffix(_SCRIPT_SUCCEEDED).partition(STDERR)[0] if is_script else text
        with suppress(ValueError, RecursionError):
            return strictly_plain(json.loads(output), "It", limits.INPUT_BYTES)
    return text


def error_in(text: str) -> str | None:
    """The error in a tool's result, if any. Many tools return one and do not raise it."""
    if prefix := _ERROR.match(text):
        return text[prefix.end() :]
    result = parsed(text)
    has_error = isinstance(result, dict) and result.get("error")
    return text if has_error or _SCRIPT_FAILED.search(text) else None
