"""Lua scripts, and the typed functions that call them.

    @script
    async def _cancel(tenant: Tenant, run_id: Name) -> Snapshot: ...

This runs `lua/cancel.lua`, beside the function's module. The first parameter sends the script. The
script declares the others, with `local run_id = arguments()`, and their annotations say how they
travel. Pydantic reads the reply as the return type.

A script's first line is its `#!lua` header. A line `--include <path>` is replaced by that file,
once, with the path relative to the including file. A `local function` that nothing
calls is left out.
"""

import hashlib
import inspect
import itertools
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial, wraps
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Protocol, TypeVar, cast, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, TypeAdapter

from stepwell.db.keys import decode, encode

T = TypeVar("T")
Stub = TypeVar("Stub", bound=Callable[..., Awaitable[Any]])

Argument = bytes | str | int | float
Name = Annotated[str, AfterValidator(decode)]
"""Any text. Redis has it encoded, so that it can be part of a key."""
Duration = Annotated[float, "milliseconds in Lua"]
"""Seconds in Python, and whole milliseconds in Lua."""
Verbatim = Annotated[T, "text in Lua"]
"""A number that Lua stores or compares as text, since it could give it back in other digits."""
Hash = Annotated[
    dict[str, T], BeforeValidator(lambda flat: dict(zip(flat[::2], flat[1::2], strict=True)))
]
"""What HGETALL gives."""

_INCLUDE = re.compile(r"^--include (\S+)$", re.MULTILINE)
_DECLARATION = re.compile(r"^local (.+) = arguments\(\)$", re.MULTILINE)
_FUNCTION = re.compile(r"^(local function (\w+)\(.*\n(?: .*\n|\n)*end)$", re.MULTILINE)
_COMMENT_OR_WORD = re.compile(r"^ *--.*|(\w+)", re.MULTILINE)
_Encode = Callable[[list[Argument], Any], None]
"""Adds a value to the arguments that are sent."""
_AS_GIVEN = (str, bytes, Argument, Literal, Verbatim[int], Verbatim[float])
# For each type, what is sent, and the Lua that reads it from `$`.
_SCALARS: dict[Any, tuple[_Encode, str]] = {
    **dict.fromkeys(_AS_GIVEN, (list.append, "$")),
    **dict.fromkeys(
        (dict, list), (lambda sent, it: sent.append(json.dumps(it)), "cjson.decode($)")
    ),
    **dict.fromkeys((int, float), (list.append, "tonumber($)")),
    bool: (lambda sent, it: sent.append(int(it)), "({['0'] = false, ['1'] = true})[$]"),
    Name: (lambda sent, it: sent.append(encode(it)), "$"),
    Duration: (lambda sent, it: sent.append(math.ceil(it * 1000)), "tonumber($)"),
}


class Script:
    """A Lua file, with what it includes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def source(self) -> str:
        return _assemble(self.path)

    @cached_property
    def is_new_work(self) -> bool:
        """Whether it has no flags, so that a full Redis refuses it. So does an unsafe one."""
        return self.source.startswith("#!lua\n")

    @cached_property
    def metered(self) -> "Script | None":
        """The same script inside `metered.lua`, if it only reads and so can be run again."""
        header, _, body = self.source.partition("\n")
        if "no-writes" not in header:
            return None
        around = Script(Path(__file__).with_name("lua") / "metered.lua")
        around.source = f"{header}\n{around.source.replace('--script', body)}"
        return around

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


class Sender(Protocol):
    """What a stub takes first. It knows the server and the keys."""

    def call(self, script: Script, /, *arguments: Argument) -> Awaitable[Any]: ...


class TypedScript(Script):
    """A script and its stub. To keep imports quick, they are compared at the first call."""

    def __init__(self, stub: Callable[..., Any]) -> None:
        self._stub = stub

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        folder = Path(inspect.getfile(self._stub)).with_name("lua")
        return folder / f"{self._stub.__name__.lstrip('_')}.lua"

    @cached_property
    def source(self) -> str:
        source, (_, *names) = _assemble(self.path), self._signature.parameters
        declared = _DECLARATION.findall(source)
        if declared != ([", ".join(names)] if names else []) or "ARGV" in source:
            raise TypeError(
                f"{self.path} declares {declared}, and its stub takes {names}. "
                "Declare the same names once, in that order, and do not use ARGV."
            )
        return source.replace("= arguments()", f"= {', '.join(lua for _, lua in self._codecs)}")

    async def run(self, sender: Sender, values: Sequence[Any], named: dict[str, Any]) -> Any:
        if named or len(values) != len(self._codecs):
            bound = self._signature.bind(sender, *values, **named)
            bound.apply_defaults()
            _, *values = bound.arguments.values()
        sent: list[Argument] = []
        _encode_fields(self._codecs, sent, values)
        reply = await sender.call(self, *sent)
        return self._reader(reply) if self._reader else None

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._stub)

    @cached_property
    def _codecs(self) -> list[tuple[_Encode, str]]:
        _, *kinds = (parameter.annotation for parameter in self._signature.parameters.values())
        if any(get_origin(kind) is Iterable for kind in kinds[:-1]):
            raise TypeError(f"Only the last argument of {self.path} may be an Iterable.")
        places = map(str, itertools.count(1))
        return [_codec(kind, places) for kind in kinds]

    @cached_property
    def _reader(self) -> Callable[[Any], Any] | None:
        result = self._signature.return_annotation
        return None if result is None else TypeAdapter(result).validator.validate_python


SCRIPTS: list[TypedScript] = []
"""Those of the modules that have been imported."""


def script(stub: Stub) -> Stub:
    """Give a function without a body the Lua script of its name."""
    SCRIPTS.append(typed := TypedScript(stub))

    @wraps(stub)
    def call(sender: Sender, /, *values: Any, **named: Any) -> Awaitable[Any]:
        return typed.run(sender, values, named)

    return cast(Stub, call)


def _codec(kind: Any, places: Iterator[str]) -> tuple[_Encode, str]:
    """How a value is sent, and the Lua that reads it from the next `places` of ARGV.

    An `Iterable` becomes a Lua array, and a `NamedTuple` a table. Where None is allowed, it and
    empty text become nil.
    """
    if get_origin(kind) is Iterable:
        offsets = itertools.count()
        send, lua = _codec(get_args(kind)[0], (f"i + {offset}" for offset in offsets))
        loop = f"for i = {next(places)}, #ARGV, {next(offsets)} do all[#all + 1] = {lua} end"
        array = f"(function() local all = {{}} {loop} return all end)()"
        return partial(_encode_items, send), array
    if hasattr(kind, "_fields"):
        codecs = {name: _codec(field, places) for name, field in kind.__annotations__.items()}
        table = ", ".join(f"{name} = {lua}" for name, (_, lua) in codecs.items())
        is_as_given = all(send is list.append for send, _ in codecs.values())
        send = list.extend if is_as_given else partial(_encode_fields, codecs.values())
        return send, f"{{{table}}}"
    if NoneType in get_args(kind):
        [present] = set(get_args(kind)) - {NoneType}
        send, lua = _codec(present, iter([place := next(places)]))
        lua = lua if present is bool else f"ARGV[{place}] ~= '' and {lua} or nil"
        return lambda sent, it: sent.append("") if it is None else send(sent, it), lua
    send, lua = _SCALARS.get(kind) or _SCALARS[get_origin(kind) or kind]
    return send, lua.replace("$", f"ARGV[{next(places)}]")


def _encode_fields(
    codecs: Iterable[tuple[_Encode, str]], sent: list[Argument], values: Iterable[Any]
) -> None:
    for (send, _), value in zip(codecs, values, strict=True):
        send(sent, value)


def _encode_items(send: _Encode, sent: list[Argument], items: Iterable[Any]) -> None:
    for item in items:
        send(sent, item)


def _assemble(path: Path) -> str:
    """Lua would define each function anew in every call, and allows a script only 200 locals."""
    parts = _FUNCTION.split(_expand(path, seen=set()))
    kept, words = [parts.pop()], set[str]()
    while parts:  # From the end, since only what follows a local function can call it.
        words.update(_COMMENT_OR_WORD.findall(kept[-1]))
        name, function, before = parts.pop(), parts.pop(), parts.pop()
        kept.append(before + function if name in words else before)
    return "".join(reversed(kept))


def _expand(path: Path, seen: set[Path]) -> str:
    path = path.resolve()
    if path in seen:
        return ""
    seen.add(path)
    source = path.read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: _expand(path.parent / include[1], seen), source)
