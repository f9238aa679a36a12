"""What a call is made with: its arguments, its `self` and its closure, as one digest.

The digest is the same in any process for values that hold the same, and for nothing else that
Python lets us tell apart.
"""

import dataclasses
import hashlib
import inspect
import re
import sys
import sysconfig
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache, lru_cache, partial
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stepwell.config import limits

SKILL_PACKAGE = re.compile(r"^_stepwell_\w+")

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_NOT_THE_CALLERS = ("__", "checkpoint_", "thread_id")


@dataclasses.dataclass
class Sighting:
    """An object as calls know it. A replay skips what they do to it, so that must not count."""

    digest: str
    left_as: str
    """Its own digest, when the last call was done with it."""
    calls: int = 0
    reference: object = None


Sightings = dict[int, Sighting]

_lasting: Sightings = {}
"""Of the objects that no checkpoint can hold, and that may outlive a step."""
_counting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Viewpoint:
    """The step from which values are seen."""

    version: str
    configurable: Mapping[str, Any]
    unsaved_keys: Set[str]
    """Of its graph's state: those that no checkpoint holds, so that a replay has other values."""
    sightings: Sightings = dataclasses.field(default_factory=dict)


class Identity:
    """The digest of what one call is made with."""

    def __init__(self, viewpoint: Viewpoint, *values: object, with_ids: bool = False) -> None:
        """A message's id counts only `with_ids`, since LangGraph makes one up where it is None."""
        self._new_walk = partial(_Walk, viewpoint, with_ids)
        self._values = values
        walk = self._new_walk()
        self.digest = walk.digest(values)
        self.opaque = walk.opaque
        """The objects that could not be read in full."""
        self._sightings = walk.sightings

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around the call itself, which may change the objects that it was given."""
        self._count(1)
        try:
            yield
        finally:
            if self._sightings:
                self._new_walk(after_call=True).digest(self._values)
            self._count(-1)

    def _count(self, change: int) -> None:
        with _counting:
            for sighting in self._sightings:
                sighting.calls += change


def unversioned(defined: Any) -> str:
    """Without the version's package, so that a run that moves to another keeps its journal."""
    module = re.sub(r"^_stepwell_\w+\.", "", defined.__module__ or "")
    return f"{module}.{defined.__qualname__}"


def is_injected(value: object) -> bool:
    """Whether LangGraph hands it to a node or a tool, anew on every replay."""
    if isinstance(value, dict):
        return "configurable" in value and "callbacks" in value
    return isinstance(value, Runtime | ToolRuntime)


def closure_of(function: object) -> dict[str, Any]:
    variables = {}
    if isinstance(function, FunctionType):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):  # It has no value yet.
                variables[name] = cell.cell_contents
    return variables


class _LiveError(Exception):
    """The object holds a lock, a socket or the like, so it is a resource and not data."""


class _Walk:
    def __init__(self, viewpoint: Viewpoint, with_ids: bool, *, after_call: bool = False) -> None:
        self._viewpoint, self._with_ids, self._after_call = viewpoint, with_ids, after_call
        self.opaque: list[object] = []
        self.sightings: list[Sighting] = []
        self._known: dict[int, tuple[object, str]] = {}
        self._depth = 0
        self._in_library_object = False

    def digest(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            return f"'{len(value)}'{value}"
        if value is None or kind is bool or kind is float:
            return repr(value)
        if kind is int:
            return hex(value)
        if known := self._known.get(id(value)):
            return known[1]
        if self._depth > limits.NESTING // 2:
            return self._unreadable(value)
        self._known[id(value)] = value, "itself"
        self._depth += 1
        try:
            digest = self._compound(value)
        finally:
            self._depth -= 1
            del self._known[id(value)]
        self._known[id(value)] = value, digest
        return digest

    def _all(self, label: str, values: Iterable[object]) -> str:
        return _hashed(label, map(self.digest, values))

    def _fields(self, label: str, fields: Mapping[Any, Any]) -> str:
        items = list(fields.items())  # Another thread may be changing it.
        pairs = (
            f"{self.digest(key)}:{self.digest(item)}"
            for key, item in items
            if not (type(key) is str and key in self._viewpoint.unsaved_keys)
        )
        return _hashed(label, sorted(pairs))

    def _compound(self, value: Any) -> str:
        if isinstance(value, list | tuple | deque):
            return self._all("list", list(value))
        if isinstance(value, dict):
            return self._config(value) if is_injected(value) else self._fields("dict", value)
        if isinstance(value, BaseMessage):
            return self._message(value)
        if isinstance(value, Enum):
            return self.digest(value.value)
        if isinstance(value, str | int | float):
            return self.digest(str.__str__(value) if isinstance(value, str) else value.real)
        if isinstance(value, bytes | bytearray):
            return hashlib.blake2b(value, digest_size=12).hexdigest()
        if isinstance(value, Set):
            return _hashed("set", sorted(map(self.digest, list(value))))
        return self._code(value) or self._object(value)

    def _config(self, config: Mapping[str, Any]) -> str:
        """What the caller has added to the step's own."""
        inherited = self._viewpoint.configurable
        added = {
            key: value
            for key, value in (config["configurable"] or {}).items()
            if not key.startswith(_NOT_THE_CALLERS) and inherited.get(key) is not value
        }
        return self._fields("config", added)

    def _message(self, message: BaseMessage) -> str:
        calls = [(call["name"], call["args"]) for call in message.__dict__.get("tool_calls", ())]
        said = (message.type, message.name, message.content, calls or None)
        return self._all("message", (*said, message.id) if self._with_ids else said)

    def _code(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return SKILL_PACKAGE.sub("", value.__name__)
        if isinstance(value, type):
            return unversioned(value)
        if isinstance(value, MethodType | BuiltinFunctionType):
            return self._all(value.__name__, [value.__self__])
        if isinstance(value, partial):
            return self._all("partial", (value.func, value.args, value.keywords))
        if isinstance(value, FunctionType) and "<" not in value.__qualname__:
            return unversioned(value)
        return None

    def _object(self, value: Any) -> str:
        kind = unversioned(type(value))
        if isinstance(value, Runtime | ToolRuntime | BaseStore):
            return kind
        if isinstance(value, BaseLanguageModel):
            return self._all(kind, [value._identifying_params])
        if not isinstance(value, Runnable) and (fields := _declared_fields(value)) is not None:
            return self._steady(value, self._fields(kind, fields), self._viewpoint.sightings)
        if kind.startswith("stepwell."):
            return kind
        if not isinstance(value, Runnable) and (scalar := _as_json(value)) is not None:
            return self._all(kind, [scalar])
        if name := _global_name(value, self._viewpoint.version):
            return name
        if isinstance(value, Pregel):
            return self._graph(value)
        return self._steady(value, self._contents(value, kind), _lasting)

    def _contents(self, value: Any, kind: str) -> str:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, Runnable):
            return self._fields(kind, _parts_of(value))
        if isinstance(value, GeneratorType):
            return self._fields(unversioned(type(value)), inspect.getgeneratorlocals(value))
        if _is_own(type(value).__module__):
            return self._fields(kind, _attributes(value))
        return self._library_object(value, kind)

    def _function(self, function: FunctionType) -> str:
        variables, code = closure_of(function), function.__code__
        if not _is_own(function.__globals__.get("__name__", "")):
            variables = _outline(variables)
        parts: list[object] = [variables, function.__defaults__, function.__kwdefaults__]
        if code.co_name == "<lambda>":  # Its name says nothing.
            parts += [code.co_names, [each for each in code.co_consts if not inspect.iscode(each)]]
        return self._all(unversioned(function), parts)

    def _graph(self, graph: Pregel[Any, Any, Any, Any]) -> str:
        """A node is read once, before it first runs: what it changes later is not what it is."""
        source = getattr(graph, "builder", graph)
        if name := _global_name(source, self._viewpoint.version):
            return name
        self.opaque.append(source)
        digests = [graph.get_name()]
        for name, node in graph.nodes.items():
            if (first := _lasting.get(id(node.bound))) is None:
                digest = _Walk(self._viewpoint, self._with_ids).digest(node.bound)
                first = _lasting.get(id(node.bound)) or Sighting(digest, digest)
            digests += [name, first.digest]
        return _hashed("graph", digests)

    def _library_object(self, value: Any, kind: str) -> str:
        was_inside, self._in_library_object = self._in_library_object, True
        try:
            return self._all(kind, _pickled(value))
        except _LiveError:
            if was_inside:
                raise
        finally:
            self._in_library_object = was_inside
        self.opaque.append(value)
        text = repr(value)
        return self._all(kind, [_outline(_attributes(value)), "" if " at 0x" in text else text])

    def _unreadable(self, value: object) -> str:
        if self._in_library_object:
            raise _LiveError
        self.opaque.append(value)
        return unversioned(type(value))

    def _steady(self, value: object, digest: str, sightings: Sightings) -> str:
        """The digest that `value` would have if no call had changed it."""
        sighting = sightings.get(id(value))
        if sighting is None:
            sighting = _keep(value, Sighting(digest, digest), sightings, self._viewpoint.sightings)
        elif self._after_call:
            sighting.left_as = digest
        elif not sighting.calls and sighting.left_as != digest:
            sighting.digest = sighting.left_as = digest
        self.sightings.append(sighting)
        return sighting.digest


def _keep(value: object, sighting: Sighting, sightings: Sightings, own: Sightings) -> Sighting:
    """For as long as `value` lives, since another object may get its id."""
    key = id(value)
    try:
        sighting.reference = weakref.ref(value, lambda _: sightings.pop(key, None))
    except TypeError:
        sighting.reference, sightings = value, own
    return sightings.setdefault(key, sighting)


def _hashed(label: str, parts: Iterable[str]) -> str:
    text = f"{label}({','.join(parts)})".encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=12).hexdigest()


def _declared_fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        private = value.__pydantic_private__ if _is_own(type(value).__module__) else None
        return dict(iter(value)) | (private or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _as_json(value: Any) -> Any:
    """Of a date, a path, a secret and the like."""
    if hasattr(type(value), "get_secret_value"):
        return value.get_secret_value()
    with suppress(ValueError):
        return None if hasattr(type(value), "__next__") else to_jsonable_python(value)
    return None


def _parts_of(runnable: Runnable[Any, Any]) -> dict[str, Any]:
    """Without the schemas and the like that LangChain works out when they are first needed."""
    if isinstance(runnable, ToolNode):
        return dict(runnable.tools_by_name)
    if not isinstance(runnable, BaseModel):
        parts = ("name", "func", "afunc", "steps")
        return {name: part for name, part in vars(runnable).items() if name in parts}
    fields = _declared_fields(runnable) or {}
    if not isinstance(runnable, BaseTool):
        return {name: fields[name] for name in type(runnable).model_fields}
    common = {*BaseTool.model_fields, *BaseTool.__private_attributes__} - {"name"}
    return {name: field for name, field in fields.items() if name not in common}


def _attributes(value: object) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    cached = type(value).__dict__
    return {
        name: attribute
        for name, attribute in ((own or {}) | (slots or {})).items()
        if type(cached.get(name)).__name__ != "cached_property"
    }


def _pickled(value: object) -> list[Any]:
    """What pickle would store of it."""
    try:
        parts = value.__reduce_ex__(4)
    except Exception as error:  # Each library refuses in its own way.
        raise _LiveError from error
    if isinstance(parts, str):
        return [parts]
    return [*parts[1:3], *(list(items or ()) for items in parts[3:5])]


def _outline(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """What says which client or agent this is, without the flags and pools that use changes."""
    telling = (str, bytes, int, BaseMessage, BaseLanguageModel, BaseTool)
    return {
        name: str(value) if is_address else value
        for name, value in attributes.items()
        if (is_address := type(value).__name__.lower() == "url")
        or (isinstance(value, telling) and not isinstance(value, bool | Enum))
        or _is_own(getattr(type(value), "__module__", ""))
        or (isinstance(value, FunctionType) and _is_own(value.__module__))
    }


def _global_name(value: object, version: str) -> str | None:
    """An object that a module holds is shared by all runs, so what it holds is no one call's."""
    names = (
        f"{SKILL_PACKAGE.sub('', module)}:{name}"
        for module in _own_modules(version, len(sys.modules))
        for name, held in list(getattr(sys.modules.get(module), "__dict__", {}).items())
        if held is value or (type(held) is FunctionType and vars(held).get("__wrapped__") is value)
    )
    return min(names, default=None)


@lru_cache(maxsize=64)
def _own_modules(version: str, loaded: int) -> list[str]:
    """The skill's, and those that are not installed. `loaded` only renews the cache."""
    return [
        name
        for name in list(sys.modules)
        if _is_own(name) and (version in name or not SKILL_PACKAGE.match(name))
    ]


@cache
def _is_own(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    is_installed = not file or file.startswith(_LIBRARIES) or "-packages/" in file
    return not (is_installed or module.partition(".")[0] in ("stepwell", "__main__"))
