"""`TranscriptChannel`, whose checkpoints LangGraph hands over as a pointer and the new entries.

A checkpoint stores the whole list, in shared parts like any other, and the pointer that it gives
back names that checkpoint. So two branches never contend for a slot, and copying, pruning and
sweeping need to know nothing of transcripts.
"""

from typing import Any

from stepwell.core.errors import ConflictError
from stepwell.core.json.plain import from_json, to_json
from stepwell.db.keys import decode, encode
from stepwell.graphs.private_api.names import (
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from stepwell.runtime.checkpoints.records import Place, Record
from stepwell.runtime.checkpoints.thread import Thread


def pointer(record: Record, channel: str) -> TranscriptRef:
    name = f"{encode(record.place.id)} {encode(channel)}"
    return TranscriptRef(name, record.transcripts[channel])


async def read(thread: Thread, namespace: str, ref: TranscriptRef) -> Transcript:
    entries = await _pointed_at(thread, namespace, ref.transcript_id)
    pairs = thread.serializer.decode(to_json(_first(ref.head, entries, thread)))
    numbered = [TranscriptEntry(seq, *pair) for seq, pair in enumerate(pairs, 1)]
    return Transcript(ref.transcript_id, numbered, has_later_entries=False)


async def entries_after(
    thread: Thread, parent: Place, channel: str, write: TranscriptRef | TranscriptWrite
) -> list[Any]:
    """The whole list that a write leads to, as encoded pairs of message id and message."""
    if isinstance(write, TranscriptRef):
        # A copy of a checkpoint is its sibling, so the parent may hold something else.
        entries = await _pointed_at(thread, parent.namespace, write.transcript_id)
        return _first(write.head, entries, thread)
    entries = await _stored(thread, parent, channel) if write.base else []
    added = thread.serializer.encode([[entry.message_id, entry.value] for entry in write.entries])
    return [*_first(write.base, entries, thread), *added.data]


async def _pointed_at(thread: Thread, namespace: str, name: str) -> list[Any]:
    checkpoint_id, _, channel = map(decode, name.partition(" "))
    return await _stored(thread, Place(namespace, checkpoint_id), channel)


async def _stored(thread: Thread, place: Place, channel: str) -> list[Any]:
    if tip := thread.seen.tip_at(place):
        return tip.entries.get(channel, [])
    found = await thread.read(*place)
    if found is None or channel not in found[0].transcripts:
        return []
    record, parts = found
    return list(from_json(await parts.join(record.values[channel])))


def _first(count: int, entries: list[Any], thread: Thread) -> list[Any]:
    if len(entries) < count:
        raise ConflictError(
            f"The checkpoint that holds these messages is gone from thread '{thread.id}'.",
            "Go on from the thread's latest checkpoint.",
        )
    return entries[:count]
