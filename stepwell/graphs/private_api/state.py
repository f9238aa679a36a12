"""Every name of LangGraph's that is private, and that reading or editing state relies on."""

import copy
from collections.abc import Sequence
from typing import Any

from langgraph._internal._config import recast_checkpoint_ns as subgraph_path
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.pregel._messages import ensure_message_ids
from langgraph.types import StateSnapshot

from stepwell.graphs.private_api.checkpoints import NULL_TASK_ID

__all__ = ["ensure_message_ids", "preview", "subgraph_path"]


async def preview(
    graph: Pregel[Any, Any, Any, Any],
    checkpointer: BaseCheckpointSaver[Any],
    saved: CheckpointTuple,
    writes: Sequence[tuple[str, Any]],
) -> StateSnapshot:
    """The state if these were the checkpoint's only pending writes. Nothing is stored."""
    # Copies, since a reducer may change its arguments in place.
    draft = saved._replace(
        checkpoint=copy.deepcopy(saved.checkpoint),
        pending_writes=[(NULL_TASK_ID, key, value) for key, value in copy.deepcopy(writes)],
    )
    return await graph._aprepare_state_snapshot(saved.config, draft, saver=checkpointer)
