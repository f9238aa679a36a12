"""Calling a node and its writers, with LangGraph's private names for them.

LangGraph reports each node to the run's callbacks as a chain, which takes two tasks and costs more
than a quick step itself. Unless something traces or streams the run, no callback listens. One
thing tells: what the node calls is tagged `graph:step:N`, and not `seq:step:1`.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import patch_config
from langgraph._internal._runnable import RunnableSeq

Body = Callable[[RunnableConfig], Awaitable[Any]]


async def call_node(node: Runnable[Any, Any], input: Any, config: RunnableConfig) -> Any:
    """For a node without a conditional edge, which would see the context that the node left."""
    callbacks = config.get("callbacks")
    if type(node) is not RunnableSeq or not _ignore_chains(callbacks):
        return await node.ainvoke(input, config)
    config = patch_config(config, callbacks=callbacks)  # Without the chain's own name.
    token = var_child_runnable_config.set(config)
    try:
        for part in node.steps:
            input = await part.ainvoke(input, config)
    finally:
        var_child_runnable_config.reset(token)
    return input


def with_own_callbacks(attempt: Body) -> Body:
    """The chain would give each attempt new callbacks, without the handlers that the last added."""

    def call(config: RunnableConfig) -> Awaitable[Any]:
        callbacks = config.get("callbacks")
        return attempt({**config, "callbacks": callbacks and callbacks.copy()})

    return call


def _ignore_chains(callbacks: object) -> bool:
    return isinstance(callbacks, BaseCallbackManager) and all(
        handler.ignore_chain for handler in callbacks.handlers
    )
