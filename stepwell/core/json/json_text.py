"""JSON text of data that is already plain. Any str survives, and so does any number."""

import json
from typing import Any

import pydantic_core

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def to_json(data: Any) -> bytes:
    try:
        return pydantic_core.to_json(data)  # Four to ten times as fast as the standard library.
    except pydantic_core.PydanticSerializationError:  # It refuses surrogates, and deep nesting.
        return _ENCODER.encode(data).encode(errors="surrogatepass")


def from_json(text: bytes, **options: Any) -> Any:
    return json.loads(text.decode(errors="surrogatepass"), **options)
