"""What a call is made with: its arguments, its `self` and its closure, as one digest.

The digest is the same in any process for values that hold the same, and for nothing else that
Python lets us tell apart.
"""

import hashlib
import inspect
import marshal
import re
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.prebuilt import ToolRuntime
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from pydantic import AnyUrl

from stepwell.config import limits
from stepwell.core.json.blocks import BLOCK, Block, in_blocks, is_conversation
from stepwell.core.json.plain import plain
from stepwell.graphs.journal import reflection
from stepwell.graphs.journal.reflection import SKILL_PACKAGE, is_injected, is_own, unversioned
from stepwell.graphs.private_api.names import CONFIG_KEY_RUNTIME

_NOT_THE_CALLERS = ("__", "checkpoint_", "thread_id")
_MADE_UP_ID = re.compile(r"lc_(run-+)?[0-9a-f-]{36,}")
"""LangChain gives one to each message that has none."""
_SCALARS = (date, time, timedelta, Decimal, UUID, PurePath, AnyUrl)
_SAY_NOTHING = ("stepwell.", "asyncio.", "threading.", "concurrent.", "unittest.mock.")
"""Semaphores and the like change as the calls run, and do not say what a call is."""
_MANY = 100
_NO_EXTRAS = {"tool_calls": None}
"""One object for the many messages that have none, so that a walk digests it once."""


class Variables(dict[Any, Any]):
    """A call's arguments. It may fill a list or a dict among them."""


@dataclass
class _Sighting:
    """An object that a call is using or has changed. A replay skips the call, and the change."""

    digest: str
    """As calls know it."""
    left_as: str
    """Its own digest, when the last call was done with it."""
    reference: object
    calls: int = 0


_Sightings = dict[int, _Sighting]

_lasting: _Sightings = {}
"""Of the objects that no checkpoint holds, and that may outlive a step."""
_nodes: dict[int, tuple[str, bool, int, object]] = {}
"""By the id of a graph's node: its digest, whether it is opaque, its count of paths in a
workspace, and a weak reference."""
_counting = threading.Lock()


class _Seen(NamedTuple):
    value: object
    digest: str
    own_digest: str
    sightings: _Sightings


@dataclass(frozen=True)
class Viewpoint:
    """The step from which values are seen."""

    version: str
    configurable: Mapping[str, Any]
    unsaved: Mapping[str, object]
    """The part of its state that no checkpoint holds, so that a replay has other values.

    `...` stands for any value.
    """
    folders: Sequence[str] = ()
    """The path of its workspace, if it has one. A replay has another."""
    sightings: _Sightings = field(default_factory=dict)
    large: dict[tuple[int, int], str] = field(default_factory=dict)
    """The digests of long lists and dicts, which a loop hands to one call after another."""


class Identity:
    """The digest of what one call is made with."""

    def __init__(self, viewpoint: Viewpoint, *values: object, with_ids: bool = False) -> None:
        """Messages' ids count only `with_ids`, since agents' code makes up many."""
        self._viewpoint, self._values, self._with_ids = viewpoint, values, with_ids
        walk = Walk(viewpoint, with_ids)
        self.digest = walk.digest(values)
        self.opaque = walk.opaque
        """The objects that could not be read in full."""
        self.names_workspace = walk.workspace_paths > 0
        """Whether any of the values holds a path in the step's workspace."""
        self._seen = walk.seen

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around the call itself, which may change the objects that it was given."""
        with _counting:
            used = [(seen, self._watch(seen)) for seen in self._seen.values()]
        try:
            yield
        finally:
            after = Walk(self._viewpoint, self._with_ids)
            if used:
                after.digest(self._values)
            with _counting:
                for seen, sighting in used:
                    key = id(seen.value)
                    sighting.calls -= 1
                    sighting.left_as = after.seen.get(key, seen).own_digest
                    if not sighting.calls and sighting.left_as == sighting.digest:
                        seen.sightings.pop(key, None)

    def _watch(self, seen: _Seen) -> _Sighting:
        """For as long as the object lives, since another may get its id."""
        key, sightings = id(seen.value), seen.sightings
        if key not in sightings:
            held = seen.value if sightings is not _lasting else _forgotten_by(_lasting, seen.value)
            sightings[key] = _Sighting(seen.digest, seen.own_digest, held)
        sightings[key].calls += 1
        return sightings[key]


class _LiveError(Exception):
    """The object holds a lock, a socket or the like, so it is a resource and not data."""


class Walk:
    """One pass over some values, which makes their digest."""

    def __init__(self, viewpoint: Viewpoint, with_ids: bool) -> None:
        self._viewpoint, self._with_ids = viewpoint, with_ids
        self.opaque: list[object] = []
        self.seen: dict[int, _Seen] = {}
        self._known: dict[int, tuple[object, str]] = {}
        self.workspace_paths = 0
        self._depth = 0
        self._is_pickling = False
        self._in_library_closure = False

    def digest(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            text = self._portable(value) if self._viewpoint.folders else value
            return f"'{len(text)}'{text}"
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
            is_large = (kind is list or kind is dict) and len(value) >= _MANY
            digest = self._large(value) if is_large else self._compound(value)
        except Exception:  # noqa: BLE001 - an object may answer a look at it in any way.
            digest = self._unreadable(value)
        finally:
            self._depth -= 1
            del self._known[id(value)]
        self._known[id(value)] = value, digest
        return digest

    def digest_again(self, items: list[Any]) -> str:
        """The digest of a list of values that it has already met."""
        return self._all("list", items)

    def _portable(self, text: str) -> str:
        for folder in self._viewpoint.folders:
            if folder in text:
                self.workspace_paths += 1
                text = text.replace(folder, "\0workspace")
        return text

    @cached_property
    def _names(self) -> dict[int, str]:
        """An object that a module holds is shared by all runs, so what it holds is no call's."""
        return reflection.global_names(self._viewpoint.version)

    def _all(self, label: str, values: Iterable[object]) -> str:
        return _hashed(label, map(self.digest, values))

    def _list(self, items: list[Any]) -> str:
        if is_conversation(items):
            seen_otherwise = [*self._viewpoint.folders, *self._viewpoint.unsaved]  # By other steps.
            for number, block in enumerate(in_blocks(items)):
                if isinstance(block, Block) and not any(map(block.mentions, seen_otherwise)):
                    messages = items[number * BLOCK : (number + 1) * BLOCK]
                    known = zip(messages, self._block(block), strict=True)
                    self._known.update(zip(map(id, messages), known, strict=True))
        return self._all("list", items)

    def _block(self, block: Block) -> list[str]:
        """Its messages' digests, which are noted unless another step could see them otherwise."""
        topic = ("digests", self._with_ids, self._depth)
        if topic in block.notes:
            return str(block.notes[topic]).split()
        opaque = len(self.opaque)
        digests = list(map(self.digest, block.messages()))
        may_hold_config = block.mentions("configurable") and block.mentions("callbacks")
        if len(self.opaque) == opaque and not may_hold_config:
            block.notes[topic] = " ".join(digests)
        return digests

    def _fields(self, label: str, fields: Mapping[Any, Any]) -> str:
        digest = self._variable if isinstance(fields, Variables) else self.digest
        pairs = (
            f"{self.digest(key)}:{digest(item)}"
            for key, item in list(fields.items())  # Another thread may be changing it.
            if not self._differs_on_replay(key, item, fields)
        )
        return _hashed(label, sorted(pairs))

    def _differs_on_replay(self, key: object, item: object, fields: Mapping[Any, Any]) -> bool:
        if key == "id" and type(item) is str and "type" in fields:
            return bool(_MADE_UP_ID.fullmatch(item))
        unsaved = self._viewpoint.unsaved.get(key, self) if type(key) is str else self
        return unsaved is item or unsaved is ...

    def _variable(self, value: object) -> str:
        digest = self.digest(value)
        if isinstance(value, list | dict | set | deque) and not is_injected(value):
            return self._steady(value, digest, self._viewpoint.sightings)
        return digest

    def _large(self, value: Any) -> str:
        try:
            key = id(value), hash(marshal.dumps(value, 2))
        except ValueError:  # It holds more than plain data.
            return self._compound(value)
        known, paths = self._viewpoint.large, self.workspace_paths
        digest = known.get(key) or self._compound(value)
        if self.workspace_paths == paths:  # Or the next call would miss that it has any.
            known[key] = digest
        return digest

    def _compound(self, value: Any) -> str:
        if isinstance(value, list | tuple | deque):
            return self._list(list(value))
        if isinstance(value, dict):
            return self._config(value) if is_injected(value) else self._fields("dict", value)
        if isinstance(value, BaseMessage):
            return self._message(value)
        if isinstance(value, Enum):
            return self.digest(value.value)
        for kind, as_built_in in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
            if isinstance(value, kind):
                return self.digest(as_built_in(value))  # type: ignore[arg-type]
        if isinstance(value, bytes | bytearray):
            return hashlib.blake2b(value, digest_size=12).hexdigest()
        if isinstance(value, Set):
            return _hashed("set", sorted(map(self.digest, list(value))))
        return self._code(value) or self._object(value)

    def _config(self, config: Mapping[str, Any]) -> str:
        """What the caller has added to the step's own."""
        given, inherited = config["configurable"] or {}, self._viewpoint.configurable
        added = {
            key: value
            for key, value in given.items()
            if not key.startswith(_NOT_THE_CALLERS) and inherited.get(key) is not value
        }
        return self._all("config", [added, self._own_context(given.get(CONFIG_KEY_RUNTIME))])

    def _own_context(self, runtime: Any) -> object:
        context = getattr(runtime, "context", None)
        inherited = getattr(self._viewpoint.configurable.get(CONFIG_KEY_RUNTIME), "context", None)
        return None if context is inherited else context

    def _message(self, message: BaseMessage) -> str:
        parts = vars(message)
        calls = [(call["name"], call["args"]) for call in parts.get("tool_calls", ())] or ()
        # As a replayed reply has them, and without the provider's own copy of the calls.
        extras = message.additional_kwargs | _NO_EXTRAS
        extras = plain(extras) if len(extras) > 1 else _NO_EXTRAS
        said = [message.type, message.name, message.content, calls, extras, parts.get("artifact")]
        if self._with_ids:
            is_made_up = _MADE_UP_ID.fullmatch(message.id or "")
            said += [None if is_made_up else message.id, parts.get("tool_call_id")]
        return self._all("message", said)

    def _code(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return SKILL_PACKAGE.sub("", value.__name__)
        if isinstance(value, type):
            return unversioned(value)
        if isinstance(value, MethodType | BuiltinFunctionType):
            return self._all(value.__name__, [value.__self__])
        if isinstance(value, partial):
            return self._all("partial", (value.func, value.args, value.keywords))
        # `functools.wraps` lends a closure the name of the function that it wraps.
        if isinstance(value, FunctionType) and "<" not in value.__code__.co_qualname:
            return unversioned(value)
        return None

    def _object(self, value: Any) -> str:
        kind = unversioned(type(value))
        if isinstance(value, Runtime | ToolRuntime):
            return self._all(kind, [self._own_context(value)])
        if isinstance(value, BaseLanguageModel):
            return self._fields(kind, reflection.settings_of(value))
        if isinstance(value, _SCALARS):
            return self._all(kind, [str(value)])
        if hasattr(type(value), "get_secret_value"):
            return self._all(kind, [value.get_secret_value()])
        if not isinstance(value, Runnable) and (fields := reflection.fields_of(value)) is not None:
            sightings = _lasting if id(value) in self._names else self._viewpoint.sightings
            return self._steady(value, self._fields(kind, fields), sightings)
        if isinstance(value, BaseStore) or kind.startswith("stepwell."):
            return kind
        if name := self._names.get(id(value)):
            return name
        if kind.startswith(_SAY_NOTHING):
            return self._unreadable(value)
        if isinstance(value, Pregel):
            return self._graph(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._steady(value, self._contents(value, kind), _lasting)

    def _contents(self, value: Any, kind: str) -> str:
        if isinstance(value, Runnable):
            return self._fields(kind, reflection.parts_of(value))
        if isinstance(value, GeneratorType):
            return self._fields(kind, inspect.getgeneratorlocals(value))
        if is_own(type(value).__module__):
            with self._in_closure(is_of_library=False):
                return self._fields(kind, reflection.attributes_of(value))
        is_middleware = any(base.__name__ == "AgentMiddleware" for base in type(value).__mro__)
        if is_middleware:
            return self._outline(value, kind)
        # A library keeps sessions and the like there, and gives them random names.
        return self._unreadable(value) if self._in_library_closure else self._pickled(value, kind)

    def _function(self, function: FunctionType) -> str:
        variables, code = reflection.closure_of(function), function.__code__
        parts: list[object] = [function.__defaults__, function.__kwdefaults__]
        if code.co_name == "<lambda>":  # Its name says nothing.
            constants = [each for each in code.co_consts if not inspect.iscode(each)]
            parts += [code.co_code, code.co_names, constants]
        with self._in_closure(is_of_library=not is_own(function.__globals__.get("__name__", ""))):
            own_digest = self._all(unversioned(function), [variables, parts])
            digest = self._all(unversioned(function), [Variables(variables), parts])
        return self._steady(function, own_digest, _lasting, digest)

    @contextmanager
    def _in_closure(self, *, is_of_library: bool) -> Iterator[None]:
        before, self._in_library_closure = self._in_library_closure, is_of_library
        try:
            yield
        finally:
            self._in_library_closure = before

    def _graph(self, graph: Pregel[Any, Any, Any, Any]) -> str:
        """A node is read once, before it first runs: what it changes later is not what it is."""
        source = getattr(graph, "builder", graph)
        if name := self._names.get(id(source)):
            return name
        digests = [graph.get_name()]
        for name, node in graph.nodes.items():
            if id(node.bound) not in _nodes:
                walk = Walk(self._viewpoint, with_ids=False)
                walk._known = {key: it for key, it in self._known.items() if it[1] == "itself"}
                read = walk.digest(node.bound), bool(walk.opaque), walk.workspace_paths
                _nodes.setdefault(id(node.bound), (*read, _forgotten_by(_nodes, node.bound)))
            digest, is_opaque, paths, _ = _nodes[id(node.bound)]
            self.workspace_paths += paths
            digests += [name, digest]
            self.opaque += [source] * is_opaque
        return _hashed("graph", digests)

    def _pickled(self, value: Any, kind: str) -> str:
        was_pickling, self._is_pickling = self._is_pickling, True
        try:
            return self._all(kind, reflection.pickled_parts(value))
        except Exception:
            if was_pickling:
                raise
        finally:
            self._is_pickling = was_pickling
        text = self._portable(repr(value))
        return _hashed(self._outline(value, kind), ["" if " at 0x" in text else text])

    def _outline(self, value: object, kind: str) -> str:
        self.opaque.append(value)
        with self._in_closure(is_of_library=False):
            return self._fields(kind, reflection.outline_of(value))

    def _unreadable(self, value: object) -> str:
        if self._is_pickling:
            raise _LiveError
        self.opaque.append(value)
        return unversioned(type(value))

    def _steady(
        self, value: object, own_digest: str, sightings: _Sightings, afresh: str | None = None
    ) -> str:
        """The digest that `value` would have if no call had changed it."""
        if sightings is _lasting and not type(value).__weakrefoffset__:
            sightings = self._viewpoint.sightings
        digest = afresh or own_digest
        with _counting:
            sighting = sightings.get(id(value))
            if sighting and (sighting.calls or sighting.left_as == own_digest):
                digest = sighting.digest
            elif sighting:  # The step itself has changed it since.
                del sightings[id(value)]
        self.seen[id(value)] = _Seen(value, digest, own_digest, sightings)
        return digest


def _forgotten_by(table: dict[int, Any], value: object) -> object:
    key = id(value)
    return weakref.ref(value, lambda _: table.pop(key, None))


def _hashed(label: str, parts: Iterable[str]) -> str:
    text = f"{label}({','.join(parts)})".encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=12).hexdigest()
