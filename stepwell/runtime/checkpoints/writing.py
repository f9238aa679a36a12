"""Storing checkpoints and pending writes."""

from collections.abc import Container, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from stepwell.core.errors import ConflictError, SkillError
from stepwell.core.keys import encode
from stepwell.runtime.checkpoints import scripts
from stepwell.runtime.checkpoints.configs import config_of, place_in
from stepwell.runtime.checkpoints.internals import TranscriptRef, TranscriptWrite
from stepwell.runtime.checkpoints.pieces import Piece, from_json, to_json
from stepwell.runtime.checkpoints.records import Batch, Place, Record
from stepwell.runtime.checkpoints.serializer import Encoded
from stepwell.runtime.checkpoints.thread import Thread, Tip


async def put(
    thread: Thread,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> RunnableConfig:
    parent = place_in(config)
    place = Place(parent.namespace, checkpoint["id"])
    fields: dict[str, Any] = dict(checkpoint)
    given: dict[str, Any] = fields.pop("channel_values")
    versions = dict(checkpoint["channel_versions"])
    metadata = get_checkpoint_metadata(config, metadata)
    transcripts = {
        channel: TranscriptRef(value.transcript_id, value.head)
        for channel, value in given.items()
        if isinstance(value, TranscriptRef | TranscriptWrite)
    }
    entries = {
        channel: await _entries(thread, parent, channel, given[channel]) for channel in transcripts
    }
    while True:
        splitter = thread.splitter()
        values = _unchanged(thread.seen.tip_at(parent), versions, new_versions, transcripts)
        splitter.rely_on(digest for piece in values.values() for digest in piece.children)
        for channel, value in given.items():
            if channel in entries and channel not in values:
                values[channel] = splitter.split(entries[channel], to_json(entries[channel]))
            elif channel not in values:
                values[channel] = splitter.split(*_encode(thread, channel, value))
        record = Record(place, parent.id or None, fields, metadata, values, transcripts)
        ids = map(encode, (*place, parent.id))
        if await thread.write(
            scripts.PUT_CHECKPOINT, splitter, *ids, record.pack(thread.serializer)
        ):
            thread.seen.tips[place.namespace] = Tip(place.id, versions, values, entries)
            return config_of(thread.id, place)


async def put_writes(
    thread: Thread, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
) -> None:
    encoded = [(channel, _encode(thread, channel, value)) for channel, value in writes]
    run = get_checkpoint_metadata(config, {}).get("run_id")
    while encoded:
        splitter = thread.splitter()
        slots: dict[int, tuple[str, Piece]] = {
            WRITES_IDX_MAP.get(channel, index): (channel, splitter.split(*value))
            for index, (channel, value) in enumerate(encoded)
        }
        batch = Batch(task, path, run, slots).pack(thread.serializer)
        if await thread.write(scripts.PUT_WRITES, splitter, str(place_in(config)), batch):
            return


def _encode(thread: Thread, channel: str, value: Any) -> Encoded:
    try:
        return thread.serializer.encode(value)
    except SkillError as error:
        raise SkillError(f"State key '{channel}': {error}") from error.__cause__


def _unchanged(
    parent: Tip | None,
    versions: ChannelVersions,
    new_versions: ChannelVersions,
    transcripts: Container[str],
) -> dict[str, Piece]:
    """The parent's values that need no encoding again."""
    if parent is None:
        return {}
    return {
        channel: parent.values[channel]
        for channel, version in versions.items()
        if channel in parent.values
        and channel not in new_versions
        and version == parent.versions.get(channel)
        # A new version of the skill may have given the key another kind of channel.
        and (channel in transcripts) == (channel in parent.entries)
    }


async def _entries(
    thread: Thread, parent: Place, channel: str, write: TranscriptRef | TranscriptWrite
) -> list[Any]:
    """All entries of a transcript: those that it keeps from the parent checkpoint, and the new."""
    base, new = (
        (write.head, ()) if isinstance(write, TranscriptRef) else (write.base, write.entries)
    )
    kept: list[Any] = []
    if base and (tip := thread.seen.tip_at(parent)) and channel in tip.entries:
        kept = tip.entries[channel]
    elif base and (found := await thread.read(*parent)) and channel in found[0].transcripts:
        record, parts = found
        kept = from_json(parts.join(record.values[channel]))
    if len(kept) < base:
        raise ConflictError(
            f"State key '{channel}' follows a checkpoint that is gone from thread '{thread.id}'. "
            "Run it again from the thread's latest checkpoint."
        )
    added = _encode(thread, channel, [[entry.message_id, entry.value] for entry in new])
    return [*kept[:base], *added.plain]
