"""A setting that holds several names."""

import json
from typing import Any


def listed(given: Any) -> list[str]:
    """From a list, a JSON array, or text with commas or spaces between the names."""
    if isinstance(given, str):
        is_json = given.lstrip().startswith('["') or given.strip() == "[]"
        given = json.loads(given) if is_json else given.replace(",", " ").split()
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise ValueError("it should be a list of names, with commas between them")
    return list(given)
