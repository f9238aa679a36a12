"""Reading what a checkpoint holds in LangGraph's private channels and metadata."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple

from stepwell.graphs.private_api import names


def delta_channels(metadata: Mapping[str, Any]) -> set[str]:
    """The `DeltaChannel`s that have no snapshot in the checkpoint with this metadata."""
    return set(metadata.get("counters_since_delta_snapshot") or ())


def pending_steps(checkpoint: Checkpoint) -> set[str]:
    """The steps that a checkpoint is about to run."""
    values, prefix = checkpoint["channel_values"], names.BRANCH_TO.format("")
    routed = {key.removeprefix(prefix) for key in values if key.startswith(prefix)}
    return routed | {send.node for send in values.get(names.TASKS, ())}


def mark(name: str) -> tuple[str, str]:
    """An entry for a `Command`'s update that is stored with the rest, and changes no state."""
    return names.NO_WRITES, name


def has_mark(saved: CheckpointTuple, name: str) -> bool:
    writes = saved.pending_writes or ()
    return any(channel == names.NO_WRITES and value == name for _, channel, value in writes)
