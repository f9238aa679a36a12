"""Calling a project's function that builds a graph, with what LangGraph's server would give it."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, get_args, get_type_hints

from langchain_core.runnables import RunnableConfig


@dataclass(frozen=True)
class FactoryRuntime:
    """Stands in for the SDK's `ServerRuntime`, whose classes are private."""

    context: Any = None
    for_run: bool = False
    user: None = None
    store: None = None
    """Only a step may reach the store, since that is where grants are checked."""

    @property
    def access_context(self) -> str:
        return "threads.create_run" if self.for_run else "assistants.read"

    @property
    def execution_runtime(self) -> Self | None:
        return self if self.for_run else None

    def ensure_user(self) -> NoReturn:
        raise PermissionError("`auth` has no effect here, so a factory has no user")


async def build(
    factory: Callable[..., Any],
    config: RunnableConfig,
    runtime: FactoryRuntime,
    stack: AsyncExitStack,
) -> Any:
    """What the factory returns, awaited, or entered for as long as `stack` is open."""
    built = await asyncio.to_thread(factory, **_arguments(factory, config, runtime))
    if inspect.isawaitable(built):
        built = await built
    if isinstance(built, AbstractAsyncContextManager):
        return await stack.enter_async_context(built)
    return stack.enter_context(built) if isinstance(built, AbstractContextManager) else built


def _arguments(
    factory: Callable[..., Any], config: RunnableConfig, runtime: FactoryRuntime
) -> dict[str, Any]:
    """The runtime for a parameter of that type, and the config for the first other."""
    parameters = inspect.signature(factory).parameters.values()
    hints = {p.name: p.annotation for p in parameters if p.kind is not p.VAR_KEYWORD}
    with suppress(NameError, TypeError):  # What is imported only for type checkers stays text.
        hints |= {name: hint for name, hint in get_type_hints(factory).items() if name in hints}
    arguments: dict[str, Any] = {
        name: _typed(runtime, hint) for name, hint in hints.items() if "ServerRuntime" in str(hint)
    }
    others = [name for name in hints if name not in arguments]
    return arguments | dict.fromkeys(others[:1], config)


def _typed(runtime: FactoryRuntime, hint: Any) -> FactoryRuntime:
    kind = next(iter(get_args(hint)), None)
    if inspect.isclass(kind) and kind is not Any and isinstance(runtime.context, dict):
        return replace(runtime, context=kind(**runtime.context))
    return runtime
