"""Every name of LangGraph's that is private, and that reading or editing state relies on."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import recast_checkpoint_ns as subgraph_path
from langgraph.channels.binop import _get_overwrite
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import StateSnapshot

from stepwell.graphs.compiling import CompiledGraph
from stepwell.runtime.checkpoints.internals import NULL_TASK_ID

__all__ = ["ensure_message_ids", "overwrites", "preview", "subgraph_path"]


def overwrites(value: Any) -> bool:
    """Whether it is an `Overwrite`, in any of its spellings."""
    return _get_overwrite(value)[0]


async def preview(
    graph: CompiledGraph,
    checkpointer: BaseCheckpointSaver[Any],
    saved: CheckpointTuple,
    writes: Sequence[tuple[str, Any]],
) -> StateSnapshot:
    """The state if these were the checkpoint's only pending writes. Nothing is stored."""
    config: RunnableConfig = saved.config
    draft = saved._replace(
        checkpoint=copy_checkpoint(saved.checkpoint),
        pending_writes=[(NULL_TASK_ID, key, value) for key, value in writes],
    )
    return await graph._aprepare_state_snapshot(config, draft, saver=checkpointer)
