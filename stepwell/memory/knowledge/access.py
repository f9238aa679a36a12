"""Who may read a passage and which filters it meets, as tokens that Qdrant can match.

Names and values are hashed, so none of them can act as a field path or pass for another. Readers
and metadata fill different fields, so no filter can widen what `readers` permits.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from stepwell.core.errors import InvalidInputError
from stepwell.memory.index.filters import Condition, Filter, OneOf
from stepwell.memory.index.points import point_id

_EVERYONE = "everyone"

Readers = list[str] | None
"""The groups that may read a document. None is everyone."""


def common(*lists: Readers) -> Readers:
    """Those whom every one of the lists admits."""
    restricting = [readers for readers in lists if readers is not None]
    if not restricting:
        return None
    admitted = set(restricting[0]).intersection(*restricting[1:])
    return [group for group in restricting[0] if group in admitted]


@dataclass(frozen=True, slots=True)
class Access:
    readers: frozenset[str] = frozenset()
    facets: frozenset[str] = frozenset()

    @classmethod
    def of(cls, readers: Sequence[str] | None, metadata: Mapping[str, Any]) -> Self:
        tokens = [_EVERYONE] if readers is None else map(_group, readers)
        return cls(frozenset(tokens), frozenset(facets_of(metadata)))

    def __or__(self, other: "Access") -> "Access":
        return Access(self.readers | other.readers, self.facets | other.facets)

    def granted_to(self, groups: Iterable[str]) -> list[str]:
        """Those of `groups` that are among its readers. None is, if everyone may read it."""
        return [group for group in groups if _group(group) in self.readers]

    def payload(self) -> dict[str, list[str]]:
        return {"readers": sorted(self.readers), "facets": sorted(self.facets)}


class Demand:
    """One caller's groups and `where`."""

    def __init__(self, groups: Sequence[str], where: Mapping[str, Any]) -> None:
        self._readers = [_EVERYONE, *map(_group, groups)]
        self._choices = list(_choices(where, ""))

    def readable(self) -> Condition:
        return OneOf("readers", self._readers)

    def wanted(self) -> list[Condition]:
        return [
            Filter(any=[OneOf("facets", choice), OneOf("own_facets", choice)])
            for choice in self._choices
        ]

    def unmet_by(self, access: Access) -> list[Condition]:
        """What a chunk must meet by itself, in a document that has this access."""
        if access.readers.isdisjoint(self._readers):
            return [OneOf("readers", [])]
        return [
            OneOf("own_facets", each) for each in self._choices if access.facets.isdisjoint(each)
        ]

    def admits(self, access: Access, own_facets: Iterable[str]) -> bool:
        facets = access.facets.union(own_facets)
        return not access.readers.isdisjoint(self._readers) and not any(
            map(facets.isdisjoint, self._choices)
        )


def facets_of(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from facets_of(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from facets_of(item, path)
    else:
        yield point_id(
            path, int(value) if isinstance(value, float) and value.is_integer() else value
        )


def _choices(where: Mapping[str, Any], path: str) -> Iterator[list[str]]:
    """For each condition, the facets of which a passage needs one."""
    for key, value in where.items():
        if path and key.startswith("$"):
            raise InvalidInputError(
                f"where: {key} is not supported.",
                "Give a value, or a list of values to choose from.",
            )
        if isinstance(value, Mapping):
            yield from _choices(value, f"{path}.{key}")
        else:
            yield list(facets_of(value, f"{path}.{key}"))


def _group(name: str) -> str:
    return point_id("group", name)
