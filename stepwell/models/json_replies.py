"""Reading the JSON that a chat model wrote."""

import json
import re
from typing import Any

from stepwell.core.errors import InvalidInputError

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


def json_in(reply: str) -> Any:
    """The reply must be JSON and no more, but for a code fence. Unfinished JSON is not mended."""
    fenced = _FENCED.fullmatch(reply.strip())
    try:
        return json.loads(fenced[1] if fenced else reply)
    except (ValueError, RecursionError):
        raise InvalidInputError(
            f"The model's reply is not JSON: {reply!r:.200}.", "Train it on more examples."
        ) from None
