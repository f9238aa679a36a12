"""Conditions on payloads, which apply inside Qdrant.

A field is a JSON path, so it must come from our code: a user's text belongs in a value. A
condition on a field that holds a list is met when any element meets it.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Equals:
    field: str
    value: str | int | bool


@dataclass(frozen=True)
class OneOf:
    """The field has one of the values. With no values, this matches nothing."""

    field: str
    values: Sequence[str] | Sequence[int]


@dataclass(frozen=True)
class Range:
    """The field lies within the bounds, as a 64-bit float. A point without it never matches."""

    field: str
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None


@dataclass(frozen=True)
class Missing:
    """The field is absent, null or an empty list."""

    field: str


@dataclass(frozen=True)
class HasId:
    ids: Sequence[str]


@dataclass(frozen=True)
class HasVector:
    name: str


@dataclass(frozen=True)
class Filter:
    """All of `must`, none of `must_not` and, unless it is empty, at least one of `any`."""

    must: Sequence["Condition"] = ()
    any: Sequence["Condition"] = ()
    must_not: Sequence["Condition"] = ()


Condition = Equals | OneOf | Range | Missing | HasId | HasVector | Filter


def all_of(*conditions: Condition) -> Filter:
    return Filter(must=conditions)
