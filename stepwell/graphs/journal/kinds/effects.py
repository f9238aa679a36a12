"""`@effect`: a call on the outside world that a replay does not repeat."""

import functools
import importlib
import inspect
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar, overload

from stepwell.core.errors import SkillError
from stepwell.core.inside import is_hosting
from stepwell.graphs.journal import format_1
from stepwell.graphs.journal.attempt import active, current_attempt, running_effect
from stepwell.graphs.journal.effect_calls import EffectCall, tool_call_id
from stepwell.graphs.journal.identity import Identity, Variables
from stepwell.graphs.journal.reflection import SKILL_PACKAGE, closure_of, is_injected, unversioned
from stepwell.skills.reading.manifest import may_repeat

P = ParamSpec("P")
T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]

effect_names: set[str] = set()
"""Of every effect and tool that this process has defined."""

_MARK = "_stepwell_effect"

_declared: dict[tuple[str, str], "Effect"] = {}
"""By module and name, the effects that importing a module defines, and so any worker can find."""


@overload
def effect(function: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def effect(
    *, idempotent: bool = False, retry_on: Errors = (), undo: Callable[[Any], object] | None = None
) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def effect(
    function: Any = None, /, *, idempotent: bool = False, retry_on: Errors = (), undo: Any = None
) -> Any:
    """Mark a function that changes the outside world, so that a replay does not call it again.

    The replay gets the recorded result. If a call's outcome is unknown, a person is asked what to
    do. An `idempotent` effect is simply called again, with the same `effect_key()`. `retry_on`
    names the errors which show that nothing was done. `undo` is another effect, which gets
    this one's result if the run is cancelled or fails. Outside Stepwell, the function just runs.
    """
    refusals = _error_classes(retry_on)
    if function is None:
        return functools.partial(effect, idempotent=idempotent, retry_on=refusals, undo=undo)
    if not hasattr(function, "__qualname__"):
        raise SkillError(
            f"@effect takes a function written with def, and got a {type(function).__name__}.",
            "Put it directly above the def, below a decorator such as @tool.",
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SkillError(
            f"@effect cannot record the generator {function.__name__}.", "Return a list."
        )
    spec = Effect(function, function.__name__, unversioned(function), idempotent, refusals)
    if undo is not None:
        spec = replace(spec, undo=_address_of(undo, spec.name))
    effect_names.add(spec.name)
    _declare(spec)
    wrapper = spec.acall if inspect.iscoroutinefunction(function) else spec.call
    marked = functools.wraps(function)(_unbound(wrapper))
    vars(marked)[_MARK] = spec
    return marked


def is_effect(function: object) -> bool:
    return hasattr(function, _MARK)


def declared_at(address: str, version: str) -> "Effect":
    """The effect that an entry names as its undo, in that version of the skill."""
    module, _, name = address.partition(":")
    module = SKILL_PACKAGE.sub(f"_stepwell_{version}", module)
    importlib.import_module(module)
    if found := _declared.get((module, name)):
        return found
    raise SkillError(
        f"The run's version has no effect {name}.",
        "Publish one that has, and answer with version 'latest'.",
    )


def forget_package(package: str) -> None:
    """For a version that is unloaded."""
    for module, name in list(_declared):
        if module.partition(".")[0] == package:
            del _declared[module, name]


def _declare(spec: "Effect") -> None:
    """A name goes to the first effect that has it, until its module is imported afresh."""
    function = spec.function
    if inspect.isfunction(function) and "<" not in function.__qualname__ and not active.get():
        place = function.__module__, function.__qualname__
        first = _declared.get(place)
        if not first or _globals_of(first.function) is not _globals_of(function):
            _declared[place] = spec


def _globals_of(function: Callable[..., Any]) -> object:
    return getattr(inspect.unwrap(function), "__globals__", None)


def _address_of(undo: Any, name: str) -> str:
    """Where another worker finds an undo, with only the skill's code and the effect's result."""
    undo = undo.__func__ if isinstance(undo, staticmethod) else undo
    spec: Effect | None = getattr(undo, _MARK, None)
    # A decorator above @effect copies the mark, and would be passed over.
    if spec is None or inspect.ismethod(undo) or undo.__wrapped__ is not spec.function:
        raise SkillError(
            f"The undo of {name} is {undo!r:.80}, which is no function marked @effect.",
            "Write one at the top level of a module, with @effect as its outermost decorator.",
        )
    place = spec.function.__module__, spec.function.__qualname__
    found = _declared.get(place)
    if found is None or found.function is not spec.function:
        raise SkillError(
            f"Another worker could not find {place[1]}, the undo of {name}.",
            "Write it at the top level of a module, under a name of its own.",
        )
    try:
        inspect.signature(spec.function).bind("the result")
    except TypeError as error:
        raise SkillError(
            f"{spec.name}, the undo of {name}, cannot be called with one argument: {error}.",
            f"It gets only what {name} returns, so return all that it needs.",
        ) from None
    return f"{SKILL_PACKAGE.sub('_stepwell_skill', place[0])}:{place[1]}"


def _error_classes(given: Any) -> tuple[type[Exception], ...]:
    classes = tuple(given) if isinstance(given, tuple | list | set) else (given,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise SkillError(
            f"@effect(retry_on=) takes classes of exceptions, and got {given!r:.80}.",
            "Write it as in retry_on=(OutOfStock,).",
        )
    return classes


def _unbound(method: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function of the same kind, as LangGraph and LangChain expect of a node or tool."""

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    if inspect.iscoroutinefunction(method):
        return acall
    return lambda *args, **kwargs: method(*args, **kwargs)


def effect_key() -> str:
    """Get an idempotency key for the other system, the same in every try at this effect's call.

    Outside a function marked `@effect` it raises `SkillError`.
    """
    if key := running_effect.get():
        return key
    raise SkillError("effect_key() works only inside a function marked @effect.")


@dataclass(frozen=True)
class Effect:
    function: Callable[..., Any]
    name: str
    identity: str
    idempotent: bool
    retry_on: tuple[type[Exception], ...] = ()
    is_tool: bool = False
    """Whether it is one of the tools of Stepwell's own agent, which their names tell apart."""
    varies: bool = False
    """Whether `idempotent` depends on where the tool runs, and so may differ between tries."""
    undo: str = ""
    """Where its undo is declared, if it has one."""
    is_local: bool = False
    """Whether it only works on the workspace and on the skill's own files."""

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_outside_stepwell():
            with _any_key():
                return self.function(*args, **kwargs)
        call = self._new_call(args, kwargs)
        return call.make(lambda: self._body(call)(*args, **kwargs))

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_outside_stepwell():
            with _any_key():
                return await self.function(*args, **kwargs)
        call = self._new_call(args, kwargs)
        return await call.amake(lambda: self._body(call)(*args, **kwargs))

    def _body(self, call: EffectCall) -> Callable[..., Any]:
        return call.attempt.host.stand_ins.get(self.name, self.function)

    def _new_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> EffectCall:
        attempt = current_attempt(f"The effect {self.name}")
        if running_effect.get():
            raise attempt.error(
                f"the effect {self.name} was called inside another.", "Call each from the step."
            )
        arguments = _by_name(self.function, args, kwargs)
        data = {name: value for name, value in arguments.items() if not is_injected(value)}
        function = None if self.is_tool else self.function
        call = EffectCall(
            attempt,
            "tool" if self.is_tool else "effect",
            self.identity,
            Identity(attempt.viewpoint, function, Variables(arguments), with_ids=True),
            name=self.name,
            arguments=data,
            hint=tool_call_id.get(),
        )
        format_1.adopt_entry(call, "effect", self.identity, data)
        call.given, call.is_local = [data, closure_of(function), self.is_local], self.is_local
        call.retry_on, call.undo = self.retry_on, self.undo
        is_declared = self.is_tool and may_repeat(self.name, attempt.host.manifest)
        call.is_repeatable = is_declared or (self.is_tool and self.idempotent)
        call.varies = self.varies and not is_declared
        call.is_idempotent = self.idempotent or call.is_repeatable
        return call


def _is_outside_stepwell() -> bool:
    return active.get() is None and not is_hosting()


@contextmanager
def _any_key() -> Iterator[None]:
    token = running_effect.set(uuid.uuid4().hex)
    try:
        yield
    finally:
        running_effect.reset(token)


def _by_name(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs).arguments
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            bound.update(bound.pop(name, {}))
    return bound
