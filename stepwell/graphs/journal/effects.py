"""`@effect`: a call on the outside world that a replay does not repeat."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from stepwell.core.errors import SkillError
from stepwell.core.loops import block_on, run_on
from stepwell.graphs.journal.effect_calls import EffectCall, running_effect, unversioned

F = TypeVar("F", bound=Callable[..., Any])

effect_names: set[str] = set()
"""Of every effect that this process has defined."""

_MARK = "_stepwell_effect"


@overload
def effect(function: F, /) -> F: ...
@overload
def effect(*, idempotent: bool = False) -> Callable[[F], F]: ...
def effect(function: Any = None, /, *, idempotent: bool = False) -> Any:
    """Journal a function's calls, so that a replay gets the recorded result.

    If a crash or a timeout leaves a call's outcome unknown, a person is asked what to do. An
    `idempotent` effect is simply called again, with the same `effect_key()`.
    """
    if function is None:
        return functools.partial(effect, idempotent=idempotent)
    if not hasattr(function, "__qualname__"):
        raise SkillError(
            f"@effect takes a function written with def, and got a {type(function).__name__}. "
            "Put it directly above the def, below a decorator such as @tool."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SkillError(f"@effect cannot record the generator {function.__name__}. Return a list.")
    spec = Effect(function, function.__name__, unversioned(function), idempotent)
    effect_names.add(spec.name)
    wrapper = spec.acall if inspect.iscoroutinefunction(function) else spec.call
    marked = functools.wraps(function)(_unbound(wrapper))
    vars(marked)[_MARK] = True
    return marked


def is_effect(function: object) -> bool:
    return hasattr(function, _MARK)


def _unbound(method: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function of the same kind, as LangGraph and LangChain expect of a node or tool."""

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    if inspect.iscoroutinefunction(method):
        return acall
    return lambda *args, **kwargs: method(*args, **kwargs)


def effect_key() -> str:
    """The same for every try at this call. Give it to the other system as an idempotency key."""
    if key := running_effect.get():
        return key
    raise SkillError("effect_key() works only inside a function marked @effect.")


@dataclass(frozen=True)
class Effect:
    function: Callable[..., Any]
    name: str
    identity: str
    idempotent: bool

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        with EffectCall(self, args, kwargs).in_flight() as call:
            if (recorded := block_on(call.loop, call.begin())) is not None:
                return call.replay(recorded)
            try:
                with call.running() as function:
                    result = call.refuse_coroutine(function(*args, **kwargs))
            except Exception as error:
                call.raise_if(block_on(call.loop, call.fail(error)))
                raise
            block_on(call.loop, call.finish(result))
            return result

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        with EffectCall(self, args, kwargs).in_flight() as call:
            if (recorded := await run_on(call.loop, call.begin())) is not None:
                return call.replay(recorded)
            try:
                with call.running() as function:
                    result = function(*args, **kwargs)
                    result = await result if inspect.isawaitable(result) else result
            except Exception as error:
                call.raise_if(await run_on(call.loop, call.fail(error)))
                raise
            await asyncio.shield(run_on(call.loop, call.finish(result)))
            return result
