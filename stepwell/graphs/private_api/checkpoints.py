"""What a checkpoint holds in LangGraph's private channels, metadata and pending writes.

Amendments are updates that come one after another while a thread stands at one checkpoint.
LangGraph applies them all as one step. There a plain key takes only one value, and nothing counts
after an overwrite, so a later update has to take the place of an earlier one.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointTuple, PendingWrite
from langgraph.pregel import Pregel
from langgraph.types import Overwrite, StateSnapshot

from stepwell.graphs.private_api import names

Writes = list[tuple[str, Any]]

REDUCING = (BinaryOperatorAggregate, DeltaChannel, names.TranscriptChannel)


def delta_channels(metadata: Mapping[str, Any]) -> set[str]:
    """The `DeltaChannel`s that have no snapshot in the checkpoint with this metadata."""
    return set(metadata.get("counters_since_delta_snapshot") or ())


async def require_state(saver: BaseCheckpointSaver[Any], saved: CheckpointTuple) -> None:
    """Have the saver raise if it can no longer rebuild this checkpoint's `DeltaChannel`s."""
    if channels := list(delta_channels(saved.metadata)):
        await saver.aget_delta_channel_history(config=saved.config, channels=channels)


def pending_steps(checkpoint: Checkpoint) -> set[str]:
    """The steps that a checkpoint is about to run."""
    values, prefix = checkpoint["channel_values"], names.BRANCH_TO.format("")
    routed = {key.removeprefix(prefix) for key in values if key.startswith(prefix)}
    return routed | {send.node for send in values.get(names.TASKS, ())}


def has_run_a_step(checkpoint: Checkpoint) -> bool:
    """Whether any of the graph's own steps has finished on the way to a checkpoint."""
    return any(not step.startswith("__") for step in checkpoint["versions_seen"])


def mark(name: str) -> tuple[str, str]:
    """An entry for a `Command`'s update that is stored with the rest, and changes no state."""
    return names.NO_WRITES, name


def has_mark(saved: CheckpointTuple, name: str) -> bool:
    writes = saved.pending_writes or ()
    return any(channel == names.NO_WRITES and value == name for _, channel, value in writes)


def amendments_in(pending: Iterable[PendingWrite] | None) -> Writes:
    """Those of a checkpoint's pending writes that came from a `Command`, and from no step."""
    return [(key, value) for task, key, value in pending or () if task == names.NULL_TASK_ID]


def stacked(
    channels: Mapping[str, Any], earlier: Writes, later: Iterable[tuple[str, Any]]
) -> Writes:
    """Writes for one step that do what `earlier` and then `later` would do in two."""
    writes = list(earlier)
    for key, value in later:
        channel = channels.get(key)
        last = next((as_overwrite(old) for name, old in reversed(writes) if name == key), None)
        if last and isinstance(channel, REDUCING):
            reduced = channel.from_checkpoint(copy.deepcopy(last.value))
            reduced.update([value])
            value = Overwrite(reduced.get())
        if isinstance(channel, LastValue) or as_overwrite(value):
            writes = [write for write in writes if write[0] != key]
        writes.append((key, value))
    return writes


def rehearse(channels: Mapping[str, Any], writes: Writes) -> None:
    """LangGraph stores an update first, and one that a reducer refuses would spoil the thread."""
    for key in dict(writes):
        if isinstance(channel := channels.get(key), REDUCING):
            is_set = channel.is_available()
            trial = (
                channel.from_checkpoint(copy.deepcopy(channel.get())) if is_set else channel.copy()
            )
            trial.update([copy.deepcopy(value) for name, value in writes if name == key])


def previewed(channel: Any, updates: list[Any]) -> Any:
    """What a channel that has a value would hold after these updates. It stays as it is."""
    if updates:
        channel = channel.from_checkpoint(copy.deepcopy(channel.get()))
        channel.update(copy.deepcopy(updates))
    return channel.get()


async def preview(
    graph: Pregel[Any, Any, Any, Any],
    checkpointer: BaseCheckpointSaver[Any],
    saved: CheckpointTuple,
    writes: Writes,
) -> StateSnapshot:
    """The state if these were the checkpoint's only pending writes. Nothing is stored."""
    # Copies, since a reducer may change its arguments in place.
    draft = saved._replace(
        checkpoint=copy.deepcopy(saved.checkpoint),
        pending_writes=[(names.NULL_TASK_ID, key, value) for key, value in copy.deepcopy(writes)],
    )
    return await graph._aprepare_state_snapshot(saved.config, draft, saver=checkpointer)


def as_overwrite(value: Any) -> Overwrite | None:
    """JSON has two spellings for one."""
    if isinstance(value, dict) and list(value) == [names.OVERWRITE]:
        return Overwrite(value[names.OVERWRITE])
    if isinstance(value, dict) and value.get("type") == names.OVERWRITE and "value" in value:
        return Overwrite(value["value"])
    return value if isinstance(value, Overwrite) else None
