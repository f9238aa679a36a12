"""The classes that a graph's schemas name, which its state may therefore hold."""

import dataclasses
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Annotated, Any, Literal, TypeGuard, get_args, get_origin, get_type_hints

from langgraph.pregel import Pregel
from pydantic import BaseModel
from typing_extensions import is_typeddict


def has_fields(kind: object) -> TypeGuard[type]:
    """Whether `kind` is a pydantic model, dataclass, enum or NamedTuple."""
    return isinstance(kind, type) and (
        issubclass(kind, BaseModel | Enum)
        or dataclasses.is_dataclass(kind)
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    )


def schema_types(graph: Pregel[Any, Any, Any, Any]) -> frozenset[type]:
    """The classes named by a compiled graph's schemas, channels and steps, and its subgraphs'."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    return classes_named_by(
        hint for each in graphs if isinstance(each, Pregel) for hint in _graph_hints(each)
    )


def classes_named_by(hints: Iterable[Any]) -> frozenset[type]:
    """The classes in these type hints, in the fields of those classes, and so on."""
    seen: dict[int, Any] = {}  # By identity, since not every hint can be hashed.
    pending = list(hints)
    while pending:
        hint = pending.pop()
        if id(hint) not in seen:
            seen[id(hint)] = hint
            pending += _inner_hints(hint)
    return frozenset(filter(has_fields, seen.values()))


def _graph_hints(graph: Pregel[Any, Any, Any, Any]) -> Iterator[Any]:
    yield graph.context_schema
    yield from getattr(getattr(graph, "builder", None), "schemas", ())
    for channel in graph.channels.values():
        yield getattr(channel, "ValueType", None)
        yield getattr(channel, "UpdateType", None)
    for node in graph.nodes.values():
        for attribute in ("func", "afunc"):
            step = getattr(node.bound, attribute, None)
            if inspect.isfunction(step):
                yield from _annotations(inspect.unwrap(step))


def _inner_hints(hint: Any) -> list[Any]:
    origin = get_origin(hint)
    if origin is Annotated:
        return [get_args(hint)[0]]
    if origin is Literal:
        return [type(choice) for choice in get_args(hint)]
    if origin is not None:
        return [origin, *get_args(hint)]
    if isinstance(hint, type) and issubclass(hint, BaseModel) and hint is not BaseModel:
        fields = [field.annotation for field in hint.model_fields.values()]
        return [hint.__pydantic_generic_metadata__["origin"], *fields]
    if has_fields(hint) or is_typeddict(hint):
        return [inner for base in hint.__mro__ for inner in _annotations(base)]
    # What a NewType, a type alias or a TypeVar stands for.
    names = ("__supertype__", "__value__", "__bound__")
    return [getattr(hint, name) for name in names if hasattr(hint, name)]


def _annotations(owner: Any) -> Iterator[Any]:
    """One at a time, so that a name imported only for type checkers does not hide the others."""
    module = sys.modules.get(owner.__module__)
    for hint in getattr(owner, "__annotations__", {}).values():
        with suppress(NameError, AttributeError, TypeError, SyntaxError):
            holder = SimpleNamespace(__annotations__={"hint": hint})
            yield get_type_hints(holder, vars(module) if module else {})["hint"]
