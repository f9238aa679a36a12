"""A model's tokens, on their way through the log to a reader. The model is scripted."""

import asyncio
from textwrap import dedent

import pytest

from stepwell.core.json.plain import plain
from stepwell.runtime.payloads import split_record
from stepwell.runtime.runs.chunks import MessageUnpacker
from stepwell.runtime.worker.delivery import event_log
from tests.support.server import serving, start_server
from tests.support.streams import collect, data_of, local_graph

MODEL = dedent("""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk

    class Scripted(BaseChatModel):
        _llm_type, _generate = property(lambda self: "scripted"), None
        script: Any

        async def _astream(self, *_, **__):
            async for fields in self.script():
                yield ChatGenerationChunk(message=AIMessageChunk(**fields))

        def _stream(self, *_, **__):
            for fields in self.script():
                yield ChatGenerationChunk(message=AIMessageChunk(**fields))
""")

TWO_AT_ONCE = MODEL + dedent("""
    import random

    async def script(id):
        chance = random.Random(id)
        for _ in range(60):
            text = chance.choice(["a", "a", "", 'é"\\n', "long " * 500])
            block = {"type": "text", "text": text, "index": 0}
            rare = [
                *[{"content": [block]}] * 4,
                {"content": "", "tool_call_chunks": [{"args": "1", "index": 0}]},
                {"response_metadata": {"finish_reason": "stop"}},
                {"additional_kwargs": {"scores": [1, 2]}},
                {"extra": "field"},
            ]
            yield {"content": text, "id": id} | chance.choice([*rare, *[{}] * 10])
            for _ in range(chance.choice([0, 0, 1])):
                await asyncio.sleep(0)

    async def talk(state):
        models = [Scripted(script=lambda id=id: script(id)) for id in ("left", "right")]
        await asyncio.gather(*(model.ainvoke("Hello") for model in models))

    graph = StateGraph(State).add_node(talk).add_edge(START, "talk")
""")

GATED_ASYNC = """
async def script():
    for number in range(3):
        yield {"content": str(number)}
        await gate(f"after-{number}")
async def talk(state):
    await Scripted(script=script).ainvoke("Hello")
"""
GATED_SYNC = """
def script():
    for number in range(3):
        yield {"content": str(number)}
        blocking_gate(f"after-{number}")
def talk(state):
    Scripted(script=script).invoke("Hello")
"""
QUICK = """
async def script():
    for number in range(300):
        yield {"content": f" {number}"}
        await (asyncio.sleep(0.001) if number else gate())
async def talk(state):
    await Scripted(script=script).ainvoke("Hello")
"""
GRAPH = 'graph = StateGraph(State).add_node(talk).add_edge(START, "talk")'


def of_each(messages):
    return [[it for it in messages if it["id"] == id] for id in ("left", "right")]


def stream_of(sdk, skill):
    return sdk.runs.stream(None, skill, input={"given": 1}, stream_mode="messages-tuple")


async def next_token(stream):
    return await anext(part.data[0]["content"] async for part in stream if part.event == "messages")


async def test_chunks_of_two_models_at_once_arrive_as_they_do_locally_and_can_be_resumed(served):
    skill, sdk = await served.stack.publish(TWO_AT_ONCE), await served.sdk()
    local = local_graph(TWO_AT_ONCE).astream({"given": 1}, stream_mode="messages")
    expected = [plain(message) async for message, _ in local]

    parts = await collect(stream_of(sdk, skill))

    messages = [message for message, _ in data_of(parts, "messages")]
    assert of_each(messages) == of_each(expected) and len(messages) == len(expected) > 120
    thread, run = parts[0].data["thread_id"], parts[0].data["run_id"]
    for at in range(0, len(parts), 11):
        rest = sdk.runs.join_stream(thread, run, last_event_id=parts[at].id)
        assert await collect(rest) == parts[at + 1 :]
    tokens = await served.stack.events(await served.stack.runs.get(run), "token")
    contents = (message["content"] for message in messages)
    texts = [it if isinstance(it, str) else it[0]["text"] for it in contents if it]
    assert [token.data["text"] for token in tokens] == [text for text in texts if text]
    assert {key for token in tokens for key in token.data} == {"text", "call"}


def with_no_rescue():
    event_log._RESCUE_SECONDS = 600


async def test_slow_models_token_arrives_before_the_next_is_made(own_stack):
    stack = await own_stack()
    stack.worker(prepare=with_no_rescue)
    async with serving(stack, start_server(stack.cluster)) as served:
        sdk = await served.sdk()
        for name, source in {"async": GATED_ASYNC, "sync": GATED_SYNC}.items():
            skill = await stack.publish(MODEL + source.replace("after", name) + GRAPH)
            stream = stream_of(sdk, skill)
            for number in range(3):
                assert await next_token(stream) == str(number)
                stack.open(f"{name}-{number}")
            assert (await collect(stream))[-1].event == "end"


def with_endless_gathering():
    event_log._TOKENS_APART_SECONDS = event_log._RESCUE_SECONDS = 600


async def test_quick_tokens_share_a_write_and_a_record_but_for_the_first(own_stack):
    stack = await own_stack()
    stack.worker(prepare=with_endless_gathering)
    skill = await stack.publish(MODEL + QUICK + GRAPH)
    async with (
        serving(stack, start_server(stack.cluster)) as served,
        stack.backend.database.client() as redis,
        redis.pubsub(ignore_subscribe_messages=True) as writes,
    ):
        stream = stream_of(sdk := await served.sdk(), skill)
        run = (await anext(stream)).data["run_id"]
        key = stack.app._tenant.keys.key("run", run, "events")
        assert await next_token(stream) == " 0"
        await writes.subscribe(key)
        await writes.get_message(timeout=60)
        stack.open()
        parts = await collect(stream)
        count = 0
        while await writes.get_message(timeout=0.1):
            count += 1
        for at in range(0, len(parts), 43):
            resumed = sdk.runs.join_stream(run, run, last_event_id=parts[at].id)
            assert await collect(resumed) == parts[at + 1 :]

    rest = data_of(parts, "messages")
    assert [message["content"] for message, _ in rest] == [*(f" {n}" for n in range(1, 300)), ""]
    assert 0 < count < 10
    records = await stack.backend.database.execute("LRANGE", key, 0, -1)
    tokens = [it for it in records if it and split_record(it)[0]["type"] == "token"]
    assert len(tokens) < 10 and len(records) < 315
    assert sum(map(len, tokens)) < 300 * 20


@pytest.mark.parametrize(
    ("waited", "worked", "apart"),
    [
        (0, 0, 0.05),
        (0.001, 0.001, 0.05),
        (0.05, 0.01, 0.05),
        (0.05, 0.04, 0.15),
        (0.15, 0.04, 0.05),
    ],
)
def test_tokens_wait_longer_only_on_a_loop_that_has_been_busy_meanwhile(waited, worked, apart):
    assert event_log._tokens_apart(waited=waited, worked=worked) == pytest.approx(apart)


async def test_reader_is_woken_only_for_the_types_of_event_that_it_wants(stack):
    channel, backend = stack.app._tenant.keys.key("run", "some", "events"), stack.backend
    arrived = asyncio.Queue()

    async def wakes(message):
        await backend.database.execute("PUBLISH", channel, message)
        assert await arrived.get() == message
        waiting = asyncio.create_task(news())
        await asyncio.sleep(0)
        return not waiting.cancel()

    with (
        backend.notifications.watching(channel, topics={"chunk.values"}) as news,
        backend.notifications.listening(channel, arrived.put_nowait),
    ):
        await arrived.get()
        await news()
        assert not await wakes(b"token chunk.messages")
        assert await wakes(b"token chunk.values")
        assert await wakes(b"")  # As for a change of status, and from a worker of 0.1.0.


@pytest.mark.parametrize("changes", [{}, {"content": "b"}])
def test_chunk_that_release_0_1_0_stored_is_read(changes):
    """It left out a content that was the same as the last."""
    first = {"type": "AIMessageChunk", "id": "m", "content": "a"}
    unpacker = MessageUnpacker()
    unpacker.unpack({"ns": ["inner"], "data": [first, {"step": 1}]})

    assert unpacker.in_token({"text": "a", "call": "c"}) is None
    chunk = unpacker.unpack({"id": "m", "changes": changes})
    assert chunk == {"ns": ["inner"], "data": [first | changes, {"step": 1}]}
