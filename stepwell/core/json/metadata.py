"""What clients note on a thread, an assistant or a schedule, and find it by."""

import asyncio
import itertools
from collections.abc import Mapping
from typing import Any

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.plain import strictly_plain

_MOST_COMPARISONS = 500_000


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    checked: dict[str, Any] = strictly_plain(metadata or {}, "The metadata", limits.METADATA_BYTES)
    if len(checked) > limits.METADATA_KEYS:
        raise InvalidInputError(
            f"The metadata has {len(checked):,} keys, and the limit is {limits.METADATA_KEYS}.",
            "Nest those that you do not search by under one key.",
        )
    return checked


async def matches(value: Any, wanted: Mapping[str, Any] | None) -> bool:
    """Whether `value` contains a search's filter. Lists can take long, so not on this loop."""
    if any(isinstance(part, dict | list) for part in (wanted or {}).values()):
        return await asyncio.to_thread(contains, value, wanted)
    return not wanted or contains(value, wanted)


def contains(value: Any, wanted: Any) -> bool:
    """Whether `value` has every key and item of `wanted`, at any depth."""
    comparisons = itertools.count()

    def holds(value: Any, wanted: Any) -> bool:
        if next(comparisons) > _MOST_COMPARISONS:
            raise InvalidInputError(
                f"The filter takes over {_MOST_COMPARISONS:,} comparisons for one candidate.",
                "Name fewer items in its lists.",
            )
        if isinstance(wanted, dict):
            return isinstance(value, dict) and all(
                key in value and holds(value[key], part) for key, part in wanted.items()
            )
        if isinstance(wanted, list):
            return isinstance(value, list) and all(
                any(holds(item, part) for item in value) for part in wanted
            )
        return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)

    return holds(value, wanted)
