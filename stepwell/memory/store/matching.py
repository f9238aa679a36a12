"""The filters of LangGraph's `BaseStore.search`."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepwell.core.errors import InvalidInputError

_OPERATORS = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def matches(value: Mapping[Any, Any], wanted: Mapping[Any, Any]) -> bool:
    return all(_meets(value.get(key), condition) for key, condition in wanted.items())


def _meets(value: object, condition: object) -> bool:
    if isinstance(condition, dict):
        if any(isinstance(key, str) and key.startswith("$") for key in condition):
            return all(_compare(value, name, operand) for name, operand in condition.items())
        return isinstance(value, dict) and matches(value, condition)
    if isinstance(condition, list | tuple):
        return (
            isinstance(value, list | tuple)
            and len(value) == len(condition)
            and all(map(_meets, value, condition))
        )
    return value == condition


def _compare(value: Any, name: object, operand: Any) -> bool:
    if name not in _OPERATORS:
        raise InvalidInputError(
            f"The store has no operator {name!r}.", f"Use {', '.join(_OPERATORS)}."
        )
    if name not in ("$eq", "$ne") and (isinstance(value, str) or isinstance(operand, str)):
        # Text that is no number, such as an ISO date, compares as text.
        with suppress(TypeError, ValueError, OverflowError):
            value, operand = float(value), float(operand)
    try:
        return bool(_OPERATORS[name](value, operand))
    except (TypeError, ArithmeticError):  # An item without the field is neither more nor less.
        return False
