"""Turning records back into what LangGraph expects."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, DeltaChannelHistory

from stepwell.core.errors import NotFoundError, SkillError
from stepwell.core.json.plain import from_json
from stepwell.core.process import budget
from stepwell.graphs.private_api.checkpoints import delta_channels
from stepwell.graphs.private_api.names import TASKS
from stepwell.runtime.checkpoints import transcripts
from stepwell.runtime.checkpoints.parts import Parts
from stepwell.runtime.checkpoints.records import Place, Record, Write, config_of
from stepwell.runtime.checkpoints.thread import Bounds, Thread, Tip
from stepwell.runtime.serialization.pieces import Piece


class HistoryEndedError(NotFoundError):
    """A checkpoint is stored only for what later ones rebuild from it. Its own state is gone."""


async def get(thread: Thread, place: Place) -> CheckpointTuple | None:
    if (found := await thread.read(*place)) is None:
        return None
    record, parts = found
    entries = {
        name: from_json(await parts.join(record.values[name])) for name in record.transcripts
    }
    versions = dict(record.checkpoint["channel_versions"])
    thread.seen.tips[place.namespace] = Tip(record.place.id, versions, record.values, entries)
    return await _restore(thread, record, parts)


async def search(
    thread: Thread, bounds: Bounds, filter: dict[str, Any] | None, limit: int | None
) -> AsyncIterator[CheckpointTuple]:
    """Newest first. `limit` only keeps pages small: it is for the caller to stop."""
    if not filter:
        async for record, parts in thread.records(bounds, with_parts=True, limit=limit):
            yield await _restore(thread, record, parts)
        return
    async for record, _ in thread.records(bounds):
        matches = all(record.metadata.get(key) == value for key, value in filter.items())
        if matches and (found := await thread.read(*record.place)):
            yield await _restore(thread, *found)


async def delta_history(
    thread: Thread, place: Place, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    """For each channel, the nearest ancestor's value and the writes since."""
    seeds: dict[str, Record] = {}
    writes: list[Write] = []
    missing = set(channels)
    if not place.id and (latest := await thread.read(*place)):
        place = latest[0].place
    record = None
    async for record in thread.ancestry(place):
        if record.place != place:
            writes += (write for write in reversed(record.writes()) if write.channel in missing)
            seeds |= dict.fromkeys(missing & record.values.keys(), record)
            missing -= seeds.keys()
        if not missing:
            break
    if record and record.parent and missing & _rebuilt_from_ancestors(record):
        raise HistoryEndedError(
            f"The state of thread '{thread.id}' at checkpoint '{place.id}' is no longer kept.",
            "Choose a checkpoint from the thread's history.",
        )
    parts = await thread.parts_of(
        [*(write.value for write in writes), *(seed.values[name] for name, seed in seeds.items())]
    )
    history = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
    for task, channel, value in reversed(writes):
        decoded = (task, channel, await _decode(thread, parts, channel, value))
        history[channel]["writes"].append(decoded)
    for channel, record in seeds.items():
        history[channel]["seed"] = await _value(thread, record, parts, channel)
    return history


def _rebuilt_from_ancestors(record: Record) -> set[str]:
    return delta_channels(record.metadata).intersection(record.checkpoint["channel_versions"])


async def _restore(thread: Thread, record: Record, parts: Parts) -> CheckpointTuple:
    values = {channel: await _value(thread, record, parts, channel) for channel in record.values}
    return CheckpointTuple(
        config_of(thread.id, record.place),
        cast(Checkpoint, {**record.checkpoint, "channel_values": values}),
        record.metadata,
        config_of(thread.id, record.parent_place) if record.parent_place else None,
        [
            (task, channel, value)
            for task, channel, piece in record.writes()
            for value in _written(channel, await _decode(thread, parts, channel, piece))
        ],
    )


def _written(channel: str, value: Any) -> list[Any]:
    """A large fan-out is stored as one write."""
    return value if channel == TASKS and isinstance(value, list) else [value]


async def _value(thread: Thread, record: Record, parts: Parts, channel: str) -> Any:
    if channel in record.transcripts:
        return transcripts.pointer(record, channel)
    return await _decode(thread, parts, channel, record.values[channel])


async def _decode(thread: Thread, parts: Parts, channel: str, piece: Piece) -> Any:
    try:
        return await budget.compute(thread.serializer.decode, await parts.join(piece))
    except SkillError as error:
        raise SkillError(f"State key '{channel}': {error}") from error.__cause__
