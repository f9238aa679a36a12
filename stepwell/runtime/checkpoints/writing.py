"""Storing checkpoints and pending writes."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from stepwell.core.errors import SkillError
from stepwell.core.json.plain import Json
from stepwell.graphs.private_api.names import TASKS, TranscriptRef, TranscriptWrite
from stepwell.runtime.checkpoints import scripts, transcripts
from stepwell.runtime.checkpoints.records import Batch, Place, Record, config_of, place_in
from stepwell.runtime.checkpoints.thread import Thread, Tip
from stepwell.runtime.serialization.fan_outs import is_fan_out
from stepwell.runtime.serialization.pieces import Piece


async def put(
    thread: Thread,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
    changes: bytes,
) -> RunnableConfig:
    parent = place_in(config)
    place = Place(parent.namespace, checkpoint["id"])
    fields: dict[str, Any] = dict(checkpoint)
    given: dict[str, Any] = fields.pop("channel_values")
    versions = dict(checkpoint["channel_versions"])
    metadata = get_checkpoint_metadata(config, metadata)
    heads = {
        channel: value.head
        for channel, value in given.items()
        if isinstance(value, TranscriptRef | TranscriptWrite)
    }
    while True:
        splitter = thread.splitter()
        values, entries = _unchanged(thread.seen.tip_at(parent), versions, new_versions, heads)
        splitter.rely_on(digest for piece in values.values() for digest in piece.children)
        for channel in [channel for channel in given if channel not in values]:
            if channel in heads:
                plain = await transcripts.entries_after(thread, parent, channel, given[channel])
                values[channel], entries[channel] = splitter.split(Json.of(plain)), plain
            else:
                values[channel] = splitter.split(_encode(thread, channel, given[channel]))
        record = Record(place, parent.id or None, fields, metadata, values, heads)
        stored = (*place, parent.id, record.pack(thread.serializer), changes)
        put = partial(scripts.put_checkpoint, thread.redis, thread.id, thread.fence, *stored)
        if await thread.write(splitter, put):
            thread.seen.tips[place.namespace] = Tip(place.id, versions, values, entries)
            return config_of(thread.id, place)


async def put_writes(
    thread: Thread,
    config: RunnableConfig,
    writes: Sequence[tuple[str, Any]],
    task: str,
    path: str,
    changes: bytes,
) -> None:
    encoded = dict(_encode_writes(thread, writes))
    run = config.get("metadata", {}).get("run_id") or config["configurable"].get("run_id")
    while encoded:
        splitter = thread.splitter()
        slots: dict[int, tuple[str, Piece]] = {
            index: (channel, splitter.split(value)) for index, (channel, value) in encoded.items()
        }
        batch = Batch(task, path, run and str(run), slots).pack(thread.serializer)
        stored = (str(place_in(config)), batch, changes)
        put = partial(scripts.put_writes, thread.redis, thread.id, thread.fence, *stored)
        if await thread.write(splitter, put):
            return


def _encode_writes(
    thread: Thread, writes: Sequence[tuple[str, Any]]
) -> Iterator[tuple[int, tuple[str, Json]]]:
    """Each after its index. `Send`s are encoded together, since they often share most of it."""
    index = 0
    for channel, group in groupby(writes, key=lambda write: write[0]):
        values = [value for _, value in group]
        if channel == TASKS and len(values) > 1 and is_fan_out(values):
            together = _encode(thread, channel, values)
            is_list = isinstance(together.data, list)
            encoded = list(map(Json.of, together.data)) if is_list else [together]
        else:
            encoded = [_encode(thread, channel, value) for value in values]
        for at, value in enumerate(encoded, index):
            yield WRITES_IDX_MAP.get(channel, at), (channel, value)
        index += len(values)


def _encode(thread: Thread, channel: str, value: Any) -> Json:
    try:
        return thread.serializer.encode(value, defers=True)
    except SkillError as error:
        raise SkillError(f"State key '{channel}': {error}") from error.__cause__


def _unchanged(
    parent: Tip | None,
    versions: ChannelVersions,
    new_versions: ChannelVersions,
    heads: Container[str],
) -> tuple[dict[str, Piece], dict[str, list[Any]]]:
    """The parent's values that need no encoding again, and the entries of those that have any."""
    if parent is None:
        return {}, {}
    values = {
        channel: parent.values[channel]
        for channel, version in versions.items()
        if channel in parent.values
        and channel not in new_versions
        and version == parent.versions.get(channel)
        # A new version of the skill may have given the key another kind of channel.
        and (channel in heads) == (channel in parent.entries)
    }
    return values, {channel: parent.entries[channel] for channel in parent.entries.keys() & values}
