"""What the checkpointer assumes of LangGraph's private names, checked on LangGraph's own saver."""

from langgraph.checkpoint.memory import InMemorySaver

from stepwell.graphs.private_api import checkpoints, names
from tests.runtime.checkpoints.graphs import chat, conversation, on, say


async def test_metadata_names_a_delta_channel_exactly_when_it_has_no_snapshot():
    await say(chat(saver := InMemorySaver(), "delta"), "t", 1, 2, 3, 4)

    kinds = {
        (
            type(found.checkpoint["channel_values"].get("messages")),
            *checkpoints.delta_channels(found.metadata),
        )
        for found in saver.list(on("t"))
        if "messages" in (found.checkpoint["updated_channels"] or ())
    }

    assert kinds == {(names.DeltaSnapshot,), (type(None), "messages")}


async def test_transcript_is_put_as_its_new_entries_and_read_through_a_reference():
    given = []

    class Spy(InMemorySaver):
        def put(self, config, checkpoint, *more):
            given.append(checkpoint["channel_values"].get("messages"))
            return super().put(config, checkpoint, *more)

    await say(chat(saver := Spy(), "transcript"), "t", 1)

    write, ref = given[-1], saver.get(on("t"))["channel_values"]["messages"]
    assert type(write) is names.TranscriptWrite
    assert (write.base, write.head, len(write.entries)) == (1, 2, 1)
    assert ref == names.TranscriptRef(write.transcript_id, 2)
    transcript = saver.get_transcript(config=on("t"), ref=ref)
    assert type(transcript) is names.Transcript
    assert [entry.value.content for entry in transcript.entries] == conversation(1)
    last = write.entries[0].value
    assert transcript.entries[1] == names.TranscriptEntry(2, last.id, last)
