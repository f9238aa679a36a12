"""Calling a node and its writers, with LangGraph's private names for them.

LangGraph reports each node to the run's callbacks as a chain, which takes two tasks and costs more
than a quick step itself. Unless something traces or streams the run, no callback listens. One
thing tells: what the node calls is tagged `graph:step:N`, and not `seq:step:1`.
"""

from typing import Any, TypeGuard

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable, RunnableConfig

from stepwell.graphs.private_api.names import RunnableSeq, patch_config, var_child_runnable_config


async def call_node(node: Runnable[Any, Any], input: Any, config: RunnableConfig) -> Any:
    """For a node without a conditional edge, which would see the context that the node left."""
    callbacks = config.get("callbacks")
    if type(node) is not RunnableSeq or not _ignore_chains(callbacks):
        return await node.ainvoke(input, config)
    # As in the chain: without its name, and with callbacks that no retry will share.
    config = patch_config(config, callbacks=callbacks.copy())
    token = var_child_runnable_config.set(config)
    try:
        for part in node.steps:
            input = await part.ainvoke(input, config)
    finally:
        var_child_runnable_config.reset(token)
    return input


def _ignore_chains(callbacks: object) -> TypeGuard[BaseCallbackManager]:
    return isinstance(callbacks, BaseCallbackManager) and all(
        handler.ignore_chain for handler in callbacks.handlers
    )
