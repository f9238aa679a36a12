"""LangGraph's private handlers for the modes that come from callbacks.

`astream` would send their chunks through a queue, behind those that `Streaming` gets at once.
"""

from collections.abc import Callable, Set
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from stepwell.graphs.private_api import names


def handlers(
    stream: Callable[[Any], None], modes: Set[str], *, subgraphs: bool
) -> list[BaseCallbackHandler]:
    """Each claims to take subgraphs, since a graph drops any other that it is handed."""
    messages = names.StreamMessagesHandler if subgraphs else _TopLevelMessages
    kinds: dict[str, Any] = {"messages": messages, "tools": names.StreamToolCallHandler}
    return [kind(stream, True) for mode, kind in kinds.items() if mode in modes]


class _TopLevelMessages(names.StreamMessagesHandler):
    """It must not see a subgraph's messages, or it would not send them when the subgraph ends."""

    def on_chat_model_start(self, *arguments: Any, **details: Any) -> None:
        if not _is_nested(details):
            super().on_chat_model_start(*arguments, **details)

    def on_chain_start(self, *arguments: Any, **details: Any) -> None:
        if not _is_nested(details):
            super().on_chain_start(*arguments, **details)


MESSAGE_HANDLERS: frozenset[type] = frozenset({names.StreamMessagesHandler, _TopLevelMessages})


def _is_nested(details: dict[str, Any]) -> bool:
    metadata = details.get("metadata") or {}
    return "langgraph_checkpoint_ns" in metadata and bool(names.graph_namespace(metadata))
