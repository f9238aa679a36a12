"""`stepwell consume` against real brokers. No worker runs: only what is stored matters here."""

import asyncio
import signal
import sys
from functools import partial

import pytest

from stepwell import InvalidInputError
from stepwell.brokers.drivers import driver_for
from stepwell.brokers.source import Source
from tests.support.brokers import RedisTopic, consume, die_before_acknowledging
from tests.support.deployment import until
from tests.support.monitoring import Page, get, probes_of
from tests.support.programs import free_port
from tests.support.redis_server import RedisServer

SKILL = ("--skill", "order")
SOURCE = "def work(state): pass"


@pytest.fixture
async def stack(own_stack):
    stack = await own_stack()
    await stack.publish(SOURCE, name="order")
    return stack


async def runs(stack, count=0):
    """Oldest first, once there are that many."""

    async def enough():
        return len(await stack.runs.list(limit=1000)) >= count

    await until(enough, f"{count} runs")
    return (await stack.runs.list(limit=1000))[::-1]


async def inputs(stack, count=0):
    return [(await stack.runs.trace(run.id)).input for run in await runs(stack, count)]


async def line_of(stack, thread):
    """What the thread's runs were given, in the order in which they will run."""
    line = f"{stack.app._tenant.keys.key('thread', thread)}:line"
    ids = await stack.backend.database.execute("LRANGE", line, 0, -1)
    return [(await stack.runs.trace(id.decode())).input["given"] for id in ids]


async def ended(command, number=None):
    if number:
        command.send(number)
    return (await asyncio.to_thread(command.wait)).code


async def test_each_message_gives_one_run_in_order_despite_kills(stack, topic):
    sent = [n // 2 for n in range(40)]  # Equal neighbours are still two messages.
    for given in sent:
        await topic.send({"given": given}, chat="c1")
    options = (*SKILL, "--thread-from", "header:chat")

    for count in (5, 8):
        doomed = consume(stack, topic, *options, prepare=partial(die_before_acknowledging, count))
        assert await ended(doomed) == -signal.SIGKILL, doomed.stderr
    assert len(await runs(stack)) == 5 + 8 - 1
    pair = [consume(stack, topic, *options) for _ in range(2)]
    await until(lambda: all("consuming" in each.stderr for each in pair))
    await topic.send({"given": "last"}, chat="c1")
    await runs(stack, len(sent) + 1)

    for each in pair:
        each.send(signal.SIGTERM)
    assert [await ended(each) for each in pair] == [0, 0]
    assert await line_of(stack, "c1") == [*sent, "last"]
    assert await topic.dead_letters() == []


async def test_malformed_messages_become_dead_letters_and_block_nothing(stack, topic):
    await topic.send({"given": {"customer": 7}}, chat="c1")
    malformed = {
        b"{not json": "is not JSON",
        b"\xff\x00\xfe": "is not JSON",
        b"null": "is null",
        b"[" * 50_000: "is not JSON",
        b'{"given": {"customer": 7, "n": NaN}}': "JSON cannot carry",
        b'{"given": {}}': "has no field 'given.customer'",
        b'{"given": {"customer": [1]}}': "neither text nor a whole number",
        b'{"given": {"customer": 7}, "log": "\xc3\xa9"}': "does not fit skill",
        b'{"given": {"customer": "other"}}': "belongs to another user",
    }
    for body in malformed:
        await topic.send(body, chat="c1")
    await topic.send({"given": {"customer": "zoë"}}, chat="ç2", Status="paid")

    places = ("--user-from", "given.customer", "--thread-from", "header:chat")
    command = consume(stack, topic, *SKILL, *places, "--port", 0)

    found = await runs(stack, 2)
    assert [(run.user, run.thread) for run in found] == [("7", "c1"), ("zoë", "ç2")]
    dead = await topic.dead_letters()
    assert [body for body, _ in dead] == list(malformed)
    assert [cause for body, cause in dead if malformed[body] not in cause] == []
    page = Page(await get(f"{await probes_of(command)}/metrics"))
    assert page("consumer_messages_total", outcome="dead_letter") == len(malformed)


async def test_messages_become_signals_once_however_often_they_are_delivered(stack, stream):
    payments = [{"order": "A1", "euros": 40}, {"order": "A1", "euros": 40}, {"order": 7}]
    for body in [{"euros": 1}, *payments]:
        await stream.send(body)
    command = consume(stack, stream, "--signal", "paid", "--key-from", "order", "--group", "bank")

    async def is_done():
        [group] = await stream.redis.xinfo_groups(stream.name)
        return (group["last-delivered-id"], group["pending"]) == (last, 0)

    [(last, _)] = await stream.redis.xrevrange(stream.name, count=1)
    await until(lambda: "consuming" in command.stderr)
    await until(is_done)
    assert [cause for _, cause in await stream.dead_letters()] == [
        "The message has no field 'order'."
    ]
    await stream.redis.xgroup_setid(stream.name, "bank", "0")
    await until(is_done)

    found = (await stack.app.signals.list("paid"))[::-1]
    assert [(each.key, each.value) for each in found] == [(str(p["order"]), p) for p in payments]


async def test_entry_without_data_has_its_fields_as_input(stack, stream):
    await stream.redis.xadd(stream.name, {"given": "12"})
    await stream.send({"given": 12, "data": "is no envelope"})
    consume(stack, stream, *SKILL)
    assert await inputs(stack, 2) == [{"given": "12"}, {"given": 12, "data": "is no envelope"}]


async def test_same_id_in_another_stream_or_a_new_one_is_another_message(stack, stream):
    other = RedisTopic(stream.url)
    for topic in (stream, other):
        await stream.redis.xadd(topic.name, {"given": "old"}, id="1-1")
        consume(stack, topic, *SKILL)
    await runs(stack, 2)
    await stream.redis.delete(stream.name)
    await stream.redis.xadd(stream.name, {"given": "new"}, id="1-1")
    assert [each["given"] for each in await inputs(stack, 3)] == ["old", "old", "new"]


async def test_nats_stream_that_is_created_again_gives_new_runs(stack, subject):
    await subject.send({"given": 1})
    consume(stack, subject, *SKILL)
    await runs(stack, 1)
    await subject.streams.delete_stream(subject.name)
    await subject.streams.add_stream(name=subject.name, subjects=[subject.name])
    await subject.send({"given": 1})
    assert await inputs(stack, 2) == [{"given": 1}] * 2


async def test_nats_message_with_no_room_for_its_cause_is_still_set_aside(stack, subject):
    largest = b"x" * 1024 * 1024
    await subject.send(largest)
    await subject.send({"given": 1})
    consume(stack, subject, *SKILL)
    await runs(stack, 1)
    assert await subject.dead_letters() == [(largest, None)]


async def test_redelivery_under_other_options_is_no_dead_letter(stack, stream):
    await stream.send({"given": 1})
    await ended(consume(stack, stream, *SKILL, prepare=partial(die_before_acknowledging, 1)))
    await stream.send({"given": 2}, user="ann")
    consume(stack, stream, *SKILL, "--user-from", "header:user")
    assert [run.user for run in await runs(stack, 2)] == [None, "ann"]
    assert await stream.dead_letters() == []


async def test_entries_that_another_program_left_pending_are_taken_over(stack, stream):
    for given in range(3):
        await stream.send({"given": given})
    await stream.redis.xgroup_create(stream.name, "billing", "0")
    await stream.redis.xreadgroup("billing", "gone", {stream.name: ">"}, count=2)
    consume(stack, stream, *SKILL, "--group", "billing")
    assert sorted(each["given"] for each in await inputs(stack, 3)) == [0, 1, 2]


async def test_dead_letters_can_be_consumed_once_the_mistake_is_corrected(stack, stream):
    await stream.redis.xadd(stream.name, {"given": "ann"})
    consume(stack, stream, *SKILL, "--user-from", "givne")
    await until(stream.dead_letters)
    stream.name = stream.dead
    consume(stack, stream, *SKILL, "--user-from", "given")
    assert await inputs(stack, 1) == [{"given": "ann"}]


async def test_field_that_no_message_has_stops_the_command_before_the_topic_is_spent(stack, stream):
    for _ in range(110):
        await stream.send({"given": "ann"})
    command = consume(stack, stream, *SKILL, "--user-from", "givne")
    assert await ended(command) == 1
    assert "Check --user-from" in command.stderr
    assert len(await stream.dead_letters()) == 100


async def test_field_that_one_message_has_had_never_stops_the_command(stack, stream):
    for body in [{"given": "ann"}, *[{}] * 101, {"given": "bob"}]:
        await stream.send(body)
    consume(stack, stream, *SKILL, "--user-from", "given")
    assert [run.user for run in await runs(stack, 2)] == ["ann", "bob"]


async def test_operators_mistake_stops_the_command_and_keeps_the_messages(stack, stream):
    await stack.publish(SOURCE, 'memory = "read"', name="personal")
    await stream.send({"given": 1})
    for skill, cause in (("odrer", "'odrer'"), ("personal", "Add --user-from")):
        command = consume(stack, stream, "--skill", skill)
        assert (await ended(command), cause in command.stderr) == (1, True), command.stderr

    command = consume(stack, stream, *SKILL)
    await runs(stack, 1)
    await stack.publish(SOURCE, 'memory = "read"', name="order")
    await stream.send({"given": 2})
    assert await ended(command) == 1
    assert (await stream.pending(), await stream.dead_letters()) == (1, [])


async def test_nothing_is_settled_while_our_redis_is_away(own_stack, stream, tmp_path):
    with RedisServer(tmp_path) as ours:
        stack = await own_stack(redis_url=ours.url)
        await stack.publish(SOURCE, name="order")
        await stream.send({"given": 1})
        command = consume(stack, stream, *SKILL, "--port", 0, outage_seconds=0.1)
        await runs(stack, 1)
        url = await probes_of(command)
        assert (await get(f"{url}/readyz")).status_code == 200

        ours.kill()
        await stream.send({"given": 2})
        await until(lambda: "waiting for Redis" in command.stderr)
        assert [(await get(f"{url}/{it}")).status_code for it in ("livez", "readyz")] == [200, 503]
        ours.start()

        assert await inputs(stack, 2) == [{"given": 1}, {"given": 2}]
        assert await stream.dead_letters() == []


@pytest.mark.parametrize("held_by", ["--thread-from", "--user-from"])
async def test_it_pauses_while_runs_wait_behind_a_thread_or_their_users_share(
    stack, stream, held_by
):
    await stack.publish(SOURCE, "concurrency_per_user = 1", name="order")
    other = await stack.publish(SOURCE, 'queue = "slow"')
    for _ in range(3):
        await stack.runs.submit(other)
    for given in range(5):
        await stream.send({"given": given}, own="one")
    command = consume(stack, stream, *SKILL, held_by, "header:own", "--max-queued", 3)
    await until(lambda: "paused" in command.stderr)
    assert len(await stack.runs.list(skill="order")) == 3


async def test_it_pauses_while_the_queue_is_deep(stack, stream):
    for given in range(5):
        await stream.send({"given": given})
    command = consume(stack, stream, *SKILL, "--max-queued", 3, "--port", 0)
    await until(lambda: "paused" in command.stderr)
    found = await runs(stack)
    assert (len(found), await stream.pending()) == (3, 0)
    assert Page(await get(f"{await probes_of(command)}/metrics"))("consumer_paused") == 1

    for run in found:
        await stack.runs.cancel(run.id)
    assert len(await runs(stack, 5)) == 5


@pytest.mark.parametrize("scheme", ["redis", "nats", "amqp", "kafka"])
async def test_unreachable_broker_is_an_error_that_shows_no_password(stack, stream, scheme):
    address = f"127.0.0.1:{free_port()}"
    command = consume(
        stack, stream, *SKILL, url=f"{scheme}://u:hunter2@{address}", log_level="debug"
    )
    assert await ended(command) == 1
    assert f"The broker at {scheme}://{address} cannot be used" in command.stderr
    assert "hunter2" not in command.stderr


@pytest.mark.parametrize("url", ["redis://u:hunter/2@host", "amqp://u:hunter#2@host", "u:hunter@h"])
def test_malformed_url_is_not_repeated(url):
    with pytest.raises(InvalidInputError, match="percent-encode") as caught:
        Source(url, "orders", "group", "dead")
    assert "hunter" not in str(caught.value)


def test_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "aio_pika", None)
    monkeypatch.delitem(sys.modules, "stepwell.brokers.drivers.rabbitmq", raising=False)
    with pytest.raises(InvalidInputError, match=r"pip install '\.\[rabbitmq\]'"):
        driver_for(Source("amqp://127.0.0.1", "orders", "group", "dead"))
