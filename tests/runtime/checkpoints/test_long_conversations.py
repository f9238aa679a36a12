"""What spares a turn the work on unchanged messages must never change what is stored or read."""

import random
from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import SecretStr

from stepwell.core.errors import ConflictError, NotFoundError, SkillError
from stepwell.core.json import blocks
from stepwell.core.json.plain import plain, snapshot, to_json
from stepwell.db.keys import Keyspace
from stepwell.graphs.journal.identity import Viewpoint, Walk
from stepwell.runtime.checkpoints import recent as recent_module
from stepwell.runtime.checkpoints.recent import Recent
from stepwell.runtime.fence import UNFENCED
from stepwell.runtime.payloads import Payloads
from stepwell.runtime.serialization import classes
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer
from tests.runtime.checkpoints.graphs import on, put

PLAINLY = StateSerializer(Cipher(None))
LOOK_ALIKES = [
    *(1, True, 1.0, "1", 0, False, 0.0, -0.0, None, "", b"1", bytearray(b"1"), "\ud800"),
    *([1], (1,), {1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 1}, {True: 1}, date(2026, 1, 1)),
]


def message(draw):
    text, id = draw.randbytes(draw.choice([4, 150])).hex(), draw.randbytes(8).hex()
    notes = {"nested": {"list": [1]}}
    if draw.random() < 0.3:
        return ToolMessage(text, id=id, tool_call_id=id, additional_kwargs=notes)
    return draw.choice([HumanMessage, AIMessage])(text, id=id, additional_kwargs=notes)


def conversation(length, seed=0):
    draw = random.Random(seed)
    return [message(draw) for _ in range(length)]


def change(draw, messages):
    """Most often the same few messages, so that they return to what they once held."""
    at = draw.choice([0, 70, draw.randrange(len(messages))])
    it, value = messages[at], draw.choice(LOOK_ALIKES)
    match draw.randrange(9):
        case 0:
            it.content = draw.choice(["a", "b", ["a"], [{"type": "text", "text": "a"}]])
        case 1 | 2:
            it.additional_kwargs["nested"]["list"][0] = value
        case 3:
            it.response_metadata["seen"] = value
        case 4:
            it.id = draw.choice(["x", None])
        case 5:
            it.undeclared = value
        case 6:
            messages[at] = SystemMessage.model_construct(**vars(it))
        case 7:
            messages[at], messages[-1] = messages[-1], it
        case 8:
            del messages[at]


def digest(messages, *, with_ids, one_by_one=False, **viewpoint):
    walk = Walk(Viewpoint("v", {}, **{"unsaved": {}} | viewpoint), with_ids)
    if one_by_one:
        walk._list = lambda items: walk._all("list", items)
    return walk.digest(messages)


async def messages_at(saver, config):
    return (await saver.aget_tuple(config)).checkpoint["channel_values"]["messages"]


@pytest.mark.parametrize(
    ("seed", "length", "key"), [(1, 120, None), (2, 120, "k" * 16), (3, 500, None)]
)
async def test_turns_that_change_messages_in_place_store_what_plain_encoding_does(
    database, keys, new_saver, seed, length, key
):
    draw, cipher = random.Random(seed), Cipher(key and SecretStr(key))
    workers = [Recent(), Recent()]
    config = await put(new_saver(key=key), on("t"), {"messages": conversation(length, seed)})
    expected, history = PLAINLY.text_of(conversation(length, seed)), []

    for _ in range(2400 // length):
        worker = draw.choice(workers)
        saver, payloads = (
            new_saver(key=key, recent=worker),
            Payloads(database, keys, cipher, worker),
        )
        messages = await messages_at(saver, on("t"))
        assert PLAINLY.text_of(messages) == expected
        for _ in range(2):
            messages += [message(draw) for _ in range(draw.randrange(5))]
            for _ in range(draw.randrange(3)):
                change(draw, messages)
            config = await put(saver, config, {"messages": messages})
        # Through a reading, which puts the fields of a message that was made by hand in order.
        expected = PLAINLY.text_of(PLAINLY.decode(PLAINLY.text_of(messages)))
        with_ids = draw.random() < 0.5
        assert digest(messages, with_ids=with_ids) == digest(
            messages, with_ids=with_ids, one_by_one=True
        )
        output, shown = snapshot({"messages": messages}), to_json(plain({"messages": messages}))
        messages[1].content = "Changed after the last write."
        packed = await payloads.put("t", output, UNFENCED)
        assert to_json(await payloads.get("t", packed)) == shown
        history.append((config, expected))

    for config, expected in draw.sample(history, 3):
        for reader in (draw.choice(workers), Recent()):
            found = await messages_at(new_saver(key=key, recent=reader), config)
            assert PLAINLY.text_of(found) == expected


@pytest.mark.parametrize("key", [None, "k" * 16])
async def test_turn_encodes_and_reads_only_the_end_of_a_long_thread(
    new_saver, calls, monkeypatch, key
):
    worker, encoded = Recent(), []
    await put(new_saver(key=key), on("t"), {"messages": conversation(1030)})

    async def turn():
        saver = new_saver(key=key, recent=worker)
        found = await saver.aget_tuple(on("t"))
        messages = [*found.checkpoint["channel_values"]["messages"], HumanMessage("Hello")]
        await put(saver, found.config, {"messages": messages})

    await turn()
    calls.clear()
    for kind in (HumanMessage, AIMessage, ToolMessage):
        form = classes.BUILT_IN[kind]
        counting = form._replace(reduce=lambda it, form=form: encoded.append(it) or form.reduce(it))
        monkeypatch.setitem(classes.BUILT_IN, kind, counting)
    await turn()

    assert len(encoded) == 1032 % blocks.BLOCK
    (_, _, (_, parts)), (_, sent, _) = calls
    assert len(parts) / 2 < 40
    assert sum(len(each) for each in sent if isinstance(each, bytes)) < 3000


async def test_same_messages_are_stored_whole_in_another_thread_tenant_and_key(new_saver, settings):
    worker, messages = Recent(), conversation(200)
    other = Keyspace.of_tenant(settings.prefix, "other")

    for thread, options in [("t", {}), ("u", {}), ("t", {"keys": other}), ("v", {"key": "k" * 16})]:
        saver = new_saver(recent=worker, **options)
        assert await saver.aget_tuple(on(thread)) is None
        await put(saver, on(thread), {"messages": messages})
        assert await messages_at(saver, on(thread)) == messages
        assert await messages_at(new_saver(**options), on(thread)) == messages


async def test_what_was_deleted_is_not_served_from_memory_and_can_be_stored_again(
    database, keys, new_saver
):
    worker, values = Recent(), {"messages": conversation(200)}
    saver, payloads = new_saver(recent=worker), Payloads(database, keys, Cipher(None), worker)

    for _ in range(2):
        config = await put(saver, on("t"), values)
        packed = await payloads.put("t", snapshot(values), UNFENCED)
        assert await messages_at(saver, config) == values["messages"]
        assert await payloads.get("t", packed) == plain(values)

        await database.execute("DEL", keys.key("thread", "t", "parts"))
        with pytest.raises(ConflictError):
            await saver.aget_tuple(config)
        await new_saver().adelete_thread("t")
        assert await saver.aget_tuple(config) is None
        with pytest.raises(NotFoundError):
            await payloads.get("t", packed)


async def test_texts_in_memory_are_bounded_in_bytes_and_in_time(new_saver, monkeypatch):
    monkeypatch.setattr(recent_module, "TEXT_BYTES", 300_000)
    worker = Recent()

    for thread in "abcdef":
        await put(new_saver(), on(thread), {"messages": conversation(150)})
        await new_saver(recent=worker).aget_tuple(on(thread))
        assert 50_000 < worker.size <= 300_000

    monkeypatch.setattr(recent_module, "_SECONDS_KEPT", 0)
    assert worker.reading("another").held == b"" and worker.size == 0


@pytest.mark.parametrize(
    "viewpoint", [{"folders": ["/work/1"]}, {"unsaved": {"remaining_steps": ...}}]
)
def test_digest_of_messages_that_steps_see_differently_is_not_shared(viewpoint):
    messages = conversation(100)
    messages[3].content = [{"type": "text", "text": "/work/1/a", "remaining_steps": 3}]

    for seen in ({}, viewpoint, {}):
        expected = digest(messages, with_ids=False, one_by_one=True, **seen)
        assert digest(messages, with_ids=False, **seen) == expected
    assert digest(messages, with_ids=False, **viewpoint) != expected


def test_untracked_value_in_a_message_is_left_out_of_a_long_conversations_digest():
    def digest_with(value):
        messages = conversation(100)
        messages[3] = ToolMessage("Done", tool_call_id="1", artifact={"scratch": value})
        return digest(messages, with_ids=False, unsaved={"scratch": value})

    assert digest_with(["at first"]) == digest_with(["in a replay"])


def test_conversation_keeps_the_digest_by_which_waiting_runs_know_it():
    calls = [{"name": "f", "args": {"a": 1}, "id": "1"}]
    messages = [HumanMessage("Hi"), AIMessage("", tool_calls=calls, additional_kwargs={"a": 1})]

    assert digest(messages * 50, with_ids=False) == "65027968c9b038ead72afa7c"


def test_limits_hold_for_messages_that_were_met_before():
    messages = [HumanMessage("x" * 100_000)] * 128
    nested = messages
    for _ in range(127):
        nested = [nested]
    assert PLAINLY.encode(messages, defers=True).size == len(PLAINLY.text_of(messages))

    with pytest.raises(SkillError, match="larger than the limit"):
        PLAINLY.encode(messages * 6, defers=True)
    with pytest.raises(SkillError, match="levels deep"):
        PLAINLY.encode(nested, defers=True)


def test_message_that_is_vast_only_as_text_is_refused():
    bomb = ["x"] * 40
    for _ in range(12):
        bomb = [bomb] * 40
    messages = conversation(100)
    messages[5].additional_kwargs["bomb"] = bomb

    with pytest.raises(SkillError, match="larger than the limit"):
        PLAINLY.encode(messages, defers=True)


async def test_run_streams_stores_and_returns_an_early_message_that_a_step_changed(served):
    skill = await served.stack.publish("""
        from langgraph.graph import MessagesState

        def redact(state):
            first = state["messages"][0]
            first.content = f"{first.content}!"
            return {"messages": [("ai", "Done")]}

        graph = StateGraph(MessagesState).add_node(redact).add_edge(START, "redact")
    """)
    sdk, said = await served.sdk(), [{"role": "user", "content": "Hello"}]
    thread = (await sdk.threads.create())["thread_id"]

    for turn, given in enumerate([said * 200, said, said]):
        stream = sdk.runs.stream(thread, skill, input={"messages": given}, stream_mode="values")
        states = [part.data["messages"] async for part in stream if part.event == "values"]
        assert [each[0]["content"] for each in states] == [
            "Hello" + "!" * count for count in (turn, turn + 1)
        ]
        assert len(states[-1]) == 201 + 2 * turn
        assert (await sdk.threads.get_state(thread))["values"]["messages"] == states[-1]
