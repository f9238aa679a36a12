"""Streams that outlive a server, a worker or their reader."""

import asyncio
import signal
from contextlib import aclosing

import httpx
import pytest

import stepwell.server.app
from tests.support.deployment import until
from tests.support.programs import free_port
from tests.support.server import serving, start_server
from tests.support.streams import ASKS, CHAT, GATED, collect, data_of, new_thread

COUNTS = """
    def first(state, writer):
        writer("begun")
        return {"log": ["first"]}
    def quick(state, writer):
        writer("quick")
        return {"log": ["quick"]}
    async def count(state, writer):
        for number in range(20):
            if number == 10:
                await gate()
            writer(number)
        return {"log": ["count"]}
    graph = StateGraph(State).add_sequence([first, count]).add_node(quick)
    graph.add_edge(START, "first").add_edge("first", "quick")
"""
IN_AN_EFFECT = """
    @effect
    async def send():
        await gate()
    async def work(state):
        await send()
"""
MODES = ["custom", "updates", "values"]


def assert_whole(parts):
    assert [data for data in data_of(parts, "custom") if data != "quick"] == ["begun", *range(20)]
    assert data_of(parts, "custom").count("quick") == 1
    assert [next(iter(data)) for data in data_of(parts, "updates")] == ["first", "quick", "count"]
    assert [len(values["log"]) for values in data_of(parts, "values")] == [0, 1, 3]
    assert len({part.id for part in parts}) == len(parts) and parts[-1].event == "end"


async def channels(stack, pattern):
    """Each node of a Cluster knows only its own listeners, and ours all use the keyless one."""
    async with stack.backend.database.client() as redis:
        return await redis.pubsub_channels(pattern)


async def read_to_the_gate(stream):
    parts = []
    while 9 not in data_of(parts, "custom") or len(data_of(parts, "updates")) < 2:
        parts.append(await anext(stream))
    return parts


async def test_sdk_misses_and_repeats_nothing_when_the_server_is_killed_mid_stream(stack):
    skill, port = await stack.publish(COUNTS), free_port()
    server = start_server(stack.cluster, "--port", port)
    async with serving(stack, server) as served:
        sdk = await served.sdk()
        stream = sdk.runs.stream(None, skill, input={"given": 1}, stream_mode=MODES)
        parts = await read_to_the_gate(stream)
        joined = asyncio.Event()
        path = "/threads/{thread_id}/runs/{run_id}/join".format(**parts[0].data)
        result = asyncio.create_task(
            sdk.http.request_reconnect(path, "GET", on_response=lambda _: joined.set())
        )
        await joined.wait()

        with pytest.warns(UserWarning, match="attempting reconnect"):
            server.kill()
            stack.open()
            await stack.runs.wait(parts[0].data["run_id"], 60)
            successor = await asyncio.to_thread(start_server, stack.cluster, "--port", port)
            parts += await collect(stream)
            output = await result
        successor.kill()

    assert_whole(parts)
    assert output == data_of(parts, "values")[-1]


async def test_stream_misses_and_repeats_nothing_when_the_worker_is_killed(own_stack):
    stack = await own_stack(lease_seconds=1)
    worker, server = stack.worker(), start_server(stack.cluster)
    async with serving(stack, server) as served:
        sdk, skill = await served.sdk(), await stack.publish(COUNTS)
        modes = [*MODES, "messages-tuple", "checkpoints"]
        stream = sdk.runs.stream(None, skill, input={"given": 1}, stream_mode=modes)
        parts = await read_to_the_gate(stream)

        worker.kill()
        stack.open()
        stack.worker()
        parts += await collect(stream)

    assert_whole(parts)
    assert stack.marks == ["gate", "gate"]
    assert [data["attempt"] for data in data_of(parts, "metadata")] == [1, 2]


def with_short_shutdown():
    stepwell.server.app._SHUTDOWN_SECONDS = 0.1


async def test_server_that_stops_cancels_no_run_and_another_takes_its_reader(served):
    stack, skill = served.stack, await served.stack.publish(GATED)
    server = start_server(stack.cluster, prepare=with_short_shutdown)
    body = {"assistant_id": skill, "input": {"given": "slow"}, "on_disconnect": "cancel"}
    async with serving(stack, server) as first:
        http = await first.http()
        async with http.stream("POST", "/runs/stream", json=body) as cut:
            await stack.marked("gate")
            server.send(signal.SIGTERM)
            with pytest.raises(httpx.RemoteProtocolError):  # A clean end would pass for the run's.
                await cut.aread()
    stack.open()

    rest = await (await served.http()).get(cut.headers["location"])

    assert '"status":"success"' in rest.text
    assert "Traceback" not in server.wait().stderr


async def test_stream_goes_on_after_any_of_its_events(served):
    skill, sdk = await served.stack.publish(CHAT), await served.sdk()
    modes = ["messages", "messages-tuple", "updates"]
    question = {"messages": [("user", "1 + 2?")]}
    parts = await collect(sdk.runs.stream(None, skill, input=question, stream_mode=modes))
    run = parts[0].data["thread_id"], parts[0].data["run_id"]

    for at, part in enumerate(parts):
        assert await collect(sdk.runs.join_stream(*run, last_event_id=part.id)) == parts[at + 1 :]
    assert await collect(sdk.runs.join_stream(*run, last_event_id="-1")) == parts
    with pytest.raises(Exception, match="Last-Event-ID is 'soon'"):
        await collect(sdk.runs.join_stream(*run, last_event_id="soon"))


@pytest.mark.parametrize(("choice", "status"), [("cancel", "cancelled"), (None, "running")])
async def test_reader_who_leaves_is_forgotten_and_may_take_the_run_along(served, choice, status):
    skill, http = await served.stack.publish(GATED), await served.http()
    base = served.stack.app._tenant.keys.base
    body = {"assistant_id": skill, "input": {"given": "slow"}, "on_disconnect": choice}

    async def has_no_listener():
        return not await channels(served.stack, f"{base}run:*")

    async with http.stream("POST", "/runs/stream", json=body) as response:
        await served.stack.marked("gate")
        assert response.headers["location"].startswith(response.headers["content-location"])
        assert not await has_no_listener()
    await until(has_no_listener)

    [run] = await served.stack.runs.list()
    await served.stack.until_status(run, status)


async def test_cancelled_stream_stays_the_same_whatever_its_worker_logs_afterwards(served):
    stack, sdk = served.stack, await served.sdk()
    skill, thread = await stack.publish(IN_AN_EFFECT), await new_thread(sdk)
    reading = asyncio.create_task(collect(sdk.runs.stream(thread, skill, input={"given": 1})))
    await stack.marked("gate")
    [run] = await stack.runs.list()
    await sdk.runs.cancel(thread, run.id)
    parts = await reading

    async def effect_has_ended():
        return len(await stack.events(run, "effect")) == 2

    stack.open()
    await until(effect_has_ended)

    assert await collect(sdk.runs.join_stream(thread, run.id, last_event_id="-1")) == parts
    assert await collect(sdk.runs.join_stream(thread, run.id, last_event_id=parts[-1].id)) == []


async def test_stream_tells_its_reader_that_the_thread_was_deleted(served):
    skill, sdk = await served.stack.publish(GATED), await served.sdk()
    thread = await new_thread(sdk)
    of_thread = await sdk.threads.join_stream(thread)
    reading = asyncio.create_task(collect(of_thread))
    stream = sdk.runs.stream(thread, skill, input={"given": 1}, after_seconds=600)
    await anext(stream)

    await served.stack.threads.delete(thread)

    assert [part.data["error"] for part in await collect(stream)] == ["NotFoundError"]
    assert not data_of(await reading, "values")


async def test_thread_stream_follows_run_after_run_and_can_be_resumed(served):
    skill, sdk = await served.stack.publish(ASKS), await served.sdk()
    thread = await new_thread(sdk)
    await sdk.runs.wait(thread, skill, input={"given": "before the reader came"})
    key = served.stack.app._tenant.keys.key("thread", thread)

    async def read(runs, **options):
        parts = []
        async with aclosing(await sdk.threads.join_stream(thread, **options)) as stream:
            while sum("run_status" in data for data in data_of(parts, "metadata")) < runs:
                parts.append(await anext(stream))
        return parts

    reading = asyncio.create_task(read(2))
    await until(lambda: channels(served.stack, key))
    for sent in ({"command": {"resume": "yes"}}, {"input": {"given": 2}}):
        await collect(sdk.runs.stream(thread, skill, stream_mode="updates", **sent))
    parts = await reading

    steps = [next(iter(update)) for update in data_of(parts, "updates")]
    assert steps == ["review", "before", "__interrupt__"]
    assert await read(2, last_event_id=parts[0].id) == parts[1:]
    summary = await read(3, last_event_id="-1", stream_mode=["lifecycle", "state_update"])
    assert [part.event for part in summary] == ["metadata", "state_update", "metadata"] * 3
    assert [len(data["values"]["log"]) for data in data_of(summary, "state_update")] == [1, 2, 3]
