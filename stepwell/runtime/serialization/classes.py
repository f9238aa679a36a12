"""Which classes state may hold, and how their instances are taken apart and rebuilt."""

import dataclasses
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from types import SimpleNamespace
from typing import Annotated, Any, Literal, TypeGuard, get_args, get_origin, get_type_hints

from langchain_core import messages
from langchain_core.documents import Document
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, Overwrite, PregelTask, StateSnapshot, TimeoutPolicy
from pydantic import BaseModel, RootModel
from typing_extensions import is_typeddict

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.blocks import new_model
from stepwell.core.json.plain import strictly_plain
from stepwell.core.memories import Memory
from stepwell.core.passages import Passage
from stepwell.runtime.serialization.values import ARRAY, ARRAY_SCALAR, FORMS, Form

# A class of a skill is stored under this package, whichever version of the skill wrote it.
_SKILL = "_stepwell"
_SKILL_VERSION = re.compile(r"^_stepwell(_[^.:]+)?(?=[.:])")
# One of ours, such as `Run`, is stored without its module, which a later release may move.
_OUR_MODULE = re.compile(r"^stepwell\.[\w.]+:")

_MESSAGES = [
    getattr(messages, f"{role}Message{chunk}")
    for role in ("Base", "Human", "AI", "System", "Chat", "Tool", "Function")
    for chunk in ("", "Chunk")
]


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


def _model_fields(model: BaseModel) -> dict[str, Any]:
    # Not `model_dump`, which turns what a field holds into dicts and drops excluded fields.
    declared = type(model).__pydantic_fields__
    fields = {name: value for name, value in vars(model).items() if name in declared}
    return fields | model.__pydantic_extra__ if model.__pydantic_extra__ else fields


def _reduce_model(model: BaseModel) -> list[Any]:
    fields = _model_fields(model)
    stored = [fields, [name for name in fields if name not in model.model_fields_set]]
    private = {name: it for name, it in (model.__pydantic_private__ or {}).items() if _is_data(it)}
    return [*stored, private] if private else stored


def _is_data(value: object) -> bool:
    """Not a client or a lock, which a model keeps in a private attribute and makes anew."""
    try:
        strictly_plain(value, "A private attribute", limits.VALUE_BYTES)
    except InvalidInputError:
        return False
    return True


def _restore_model(kind: type[BaseModel], stored: list[Any]) -> BaseModel:
    fields, unset, *private = stored
    given = fields["root"] if issubclass(kind, RootModel) else dict(fields)
    model = kind.model_validate(given, by_alias=False, by_name=True)
    _keep_stored(model, fields)
    model.__pydantic_fields_set__.difference_update(unset)
    if private and model.__pydantic_private__ is not None:
        model.__pydantic_private__.update(private[0])
    return model


def _reduce_dataclass(instance: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


def _restore_dataclass(kind: Any, fields: dict[str, Any]) -> Any:
    derived = {field.name for field in dataclasses.fields(kind) if not field.init}
    instance = kind(**{name: value for name, value in fields.items() if name not in derived})
    for name in derived & fields.keys():
        object.__setattr__(instance, name, fields[name])
    _keep_stored(instance, fields)
    return instance


def _keep_stored(instance: Any, fields: dict[str, Any]) -> None:
    """Undo a second pass of a validator, such as one that turns euros into cents."""
    for name, stored in fields.items():
        current = getattr(instance, name, stored)
        alike = type(current) is type(stored) and not isinstance(stored, list | dict | tuple | set)
        if alike and current is not stored:
            object.__setattr__(instance, name, stored)


def _form(name: str, kind: Any) -> Form:
    if issubclass(kind, Enum):
        return Form(name, lambda member: member.value, kind)
    if issubclass(kind, BaseModel):
        return Form(name, _reduce_model, partial(_restore_model, kind))
    if dataclasses.is_dataclass(kind):
        return Form(name, _reduce_dataclass, partial(_restore_dataclass, kind))
    return Form(name, lambda row: row._asdict(), lambda fields: kind(**fields))


def _library_form(kind: type) -> Form:
    if issubclass(kind, BaseModel):
        # Unvalidated, so that a long list of messages needs no trial reading when it is written.
        return Form(kind.__name__, _model_fields, _constructor(kind))
    return _form(kind.__name__, kind)


def _constructor(kind: type[BaseModel]) -> Callable[[dict[str, Any]], Any]:
    is_simple = kind in _MESSAGES and not kind.__pydantic_post_init__
    declared = list(kind.__pydantic_fields__) if is_simple else None

    def construct(fields: dict[str, Any]) -> Any:
        is_usual = list(fields) == declared
        return new_model(kind, fields, {}) if is_usual else kind.model_construct(**fields)

    return construct


_LIBRARY_CLASSES: list[type] = [
    *(*_MESSAGES, messages.RemoveMessage, Document),
    *(Command, Interrupt, Overwrite, PregelTask, StateSnapshot, TimeoutPolicy),
    *classes_named_by([Memory, Passage]),
]
BUILT_IN = FORMS | {kind: _library_form(kind) for kind in _LIBRARY_CLASSES}
_BUILT_IN_BY_NAME = {form.name: form for form in (*BUILT_IN.values(), ARRAY, ARRAY_SCALAR)}


class RefusedClassError(ValueError):
    """Says why a class is not on the allow-list."""


def stored_name(kind: type) -> str:
    return _lasting(f"{kind.__module__}:{kind.__qualname__}")


def _lasting(name: str) -> str:
    return _OUR_MODULE.sub("stepwell:", _SKILL_VERSION.sub(_SKILL, name))


def shown_name(name: str) -> str:
    return _SKILL_VERSION.sub("", name).replace(":", ".").lstrip(".")


class AllowList:
    """The built-in types, the `allowed` classes and those that `package` defines."""

    def __init__(self, package: str | None, allowed: Iterable[type]) -> None:
        self._package = package
        self._classes = {stored_name(kind): kind for kind in allowed if has_fields(kind)}
        self._forms = dict(_BUILT_IN_BY_NAME)

    def form_of(self, kind: type) -> Form:
        """The form of a class that is not built in, if its name would lead back to it."""
        if issubclass(kind, BaseModel):
            kind = kind.__pydantic_generic_metadata__["origin"] or kind
        if not has_fields(kind):
            raise RefusedClassError("it is not a pydantic model, dataclass, enum or NamedTuple")
        name = stored_name(kind)
        found = self._class_named(name)
        if found is not kind and found.__module__ == kind.__module__:
            raise RefusedClassError("another class has the same name")
        return self.form_named(name)

    def form_named(self, name: str) -> Form:
        if name not in self._forms:
            stored = _lasting(name)
            self._forms[name] = _form(stored, self._class_named(stored))
        return self._forms[name]

    def _class_named(self, name: str) -> type:
        if name not in self._classes:
            self._classes[name] = self._find(name)
        return self._classes[name]

    def _find(self, name: str) -> type:
        module, _, path = name.partition(":")
        if self._package and module.partition(".")[0] == _SKILL:
            module = self._package + module.removeprefix(_SKILL)
        if not self._is_own(module):
            raise RefusedClassError(
                "it is neither the skill's own nor named in the graph's schemas"
            )
        if "<locals>" in path:
            raise RefusedClassError("it is defined inside a function")
        try:
            kind = reduce(_member, path.split("."), importlib.import_module(module))
        except (ImportError, KeyError, TypeError) as error:
            raise RefusedClassError("the skill does not define it") from error
        if not has_fields(kind) or not self._is_known(kind):
            raise RefusedClassError("the skill now gives that name to something else")
        return kind

    def _is_own(self, module: str) -> bool:
        return self._package is not None and f"{module}.".startswith(f"{self._package}.")

    def _is_known(self, kind: type) -> bool:
        return self._is_own(kind.__module__) or stored_name(kind) in self._classes


def _member(owner: Any, name: str) -> Any:
    # Not `getattr`: a library that the skill imports may answer it by importing more.
    return vars(owner)[name]
