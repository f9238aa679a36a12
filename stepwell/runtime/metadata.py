"""What clients note on a thread, an assistant or a schedule, and find it by."""

from collections.abc import Mapping
from typing import Any

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.plain import strictly_plain


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    checked: dict[str, Any] = strictly_plain(metadata or {}, "The metadata", limits.METADATA_BYTES)
    if len(checked) > limits.METADATA_KEYS:
        raise InvalidInputError(
            f"The metadata has {len(checked):,} keys, and the limit is {limits.METADATA_KEYS}. "
            "Nest those that you do not search by under one key."
        )
    return checked


def contains(value: Any, wanted: Any) -> bool:
    """Whether `value` has every key and item of `wanted`, at any depth."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(
            key in value and contains(value[key], part) for key, part in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and all(
            any(contains(item, part) for item in value) for part in wanted
        )
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)
