"""Ready-made nodes that put memories or passages into state."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from stepwell.core.loops import block_on
from stepwell.core.memories import MemoryKind
from stepwell.graphs.journal.attempt import current_attempt
from stepwell.graphs.step.context import Scope, recall, retrieve, skips_lookup

Query = str | Callable[[Any], str]
Filter = Mapping[str, object] | Callable[[Any], Mapping[str, object] | None] | None


@dataclass(eq=False)
class ContextNode(Runnable[Any, dict[str, Any]]):
    """What it writes belongs to one run: the runtime empties `into` before the thread's next."""

    name: str | None
    into: str
    fetch: Callable[[Any], Awaitable[list[Any]]]

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        return {self.into: await self.fetch(input)}

    def invoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        return block_on(current_attempt(f"The node {self.name}").host.loop, self.ainvoke(input))


def recall_node(
    *, query: Query, into: str, k: int = 5, kind: MemoryKind | None = None
) -> Runnable[Any, dict[str, Any]]:
    """Make a node that puts the result of `recall()` under the state key `into`.

    `query` is a text, or a function that makes one from the state.
    """
    return ContextNode("recall", into, lambda state: recall(_of(query, state), k=k, kind=kind))


def retrieve_node(
    collection: str,
    *,
    query: Query,
    into: str,
    k: int = 5,
    where: Filter = None,
    scope: Scope = "chunks",
    budget: int | None = None,
    skippable: bool = False,
) -> Runnable[Any, dict[str, Any]]:
    """Make a node that puts the result of `retrieve()` under the state key `into`.

    `query` and `where` may be functions of the state. If `skippable`, it puts an empty list there
    when the collection's tuned router sees no need to search.
    """

    async def fetch(state: Any) -> list[Any]:
        text, conditions = _of(query, state), _of(where, state)
        if skippable and await skips_lookup(collection, text):
            return []
        return await retrieve(collection, text, k=k, where=conditions, scope=scope, budget=budget)

    return ContextNode("retrieve", into, fetch)


def _of(option: Any, state: Any) -> Any:
    return option(state) if callable(option) else option
