"""Redis and the memory service go away, come back, and fill up."""

import asyncio
import signal

import pytest

from stepwell import ConflictError, UnavailableError
from stepwell.runtime.restoring import hold_unfinished
from tests.support.deployment import until
from tests.support.memory_service import MemoryService
from tests.support.redis_server import RedisServer


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


async def test_workers_and_clients_ride_out_a_restart_of_redis(own_stack, own_redis):
    stack = await own_stack(redis_url=own_redis.url, lease_seconds=1, outage_seconds=60)
    stack.worker(), stack.worker()
    quick = await stack.publish("def work(state): return {'result': 1}")
    busy = await stack.submit("async def work(state): await gate()")
    await stack.marked("gate")
    waiting = asyncio.create_task(stack.wait(busy))
    own_redis.kill()
    submitting = asyncio.create_task(stack.runs.submit(quick))
    await asyncio.sleep(2)  # Past every lease.
    await asyncio.to_thread(own_redis.start)
    assert (await stack.wait(await submitting)).status == "succeeded"
    await asyncio.sleep(1.5)
    stack.open()
    assert ((await waiting).status, stack.marks) == ("succeeded", ["gate"])


async def test_effect_that_ends_during_an_outage_is_recorded_after_it(own_stack, own_redis):
    stack = await own_stack(redis_url=own_redis.url)
    stack.worker()
    run = await stack.submit("""
        @effect
        async def pay(): await gate(), mark("paid")
        async def work(state): await pay()
    """)
    await stack.marked("gate")
    own_redis.kill()
    stack.open()
    await stack.marked("paid")
    own_redis.start()
    assert ((await stack.wait(run)).status, stack.marks) == ("succeeded", ["gate", "paid"])


async def test_outage_as_a_node_starts_does_not_use_up_its_timeout(own_stack, own_redis):
    stack = await own_stack(redis_url=own_redis.url)
    stack.worker()
    run = await stack.submit("""
        async def work(state):
            mark("work")
            await asyncio.sleep(0.15)  # Not quick, so its next start is to be logged first.
            if times_marked("work") == 1: raise ConnectionError
        again = RetryPolicy(initial_interval=1, jitter=False, max_attempts=2)
        graph = StateGraph(State).add_node(work, retry_policy=again, timeout=2)
        graph.add_edge(START, "work")
    """)
    await stack.marked("work")
    own_redis.kill()
    await stack.marked("work", times=2)
    own_redis.start()
    assert (await stack.wait(run)).status == "succeeded"


async def test_idle_worker_stops_on_sigterm_while_redis_is_away(own_stack, own_redis):
    stack = await own_stack(redis_url=own_redis.url)
    worker = stack.worker()
    await stack.run("def work(state): pass")
    own_redis.kill()
    await until(lambda: "waiting for Redis" in worker.stderr)
    worker.send(signal.SIGTERM)
    assert worker.wait().code == 0


async def test_run_whose_message_was_lost_is_queued_again(own_stack):
    stack = await own_stack()
    run = await stack.submit("def work(state): pass")
    execute = stack.backend.database.execute
    await execute("DEL", *await execute("KEYS", f"{stack.backend.fleet.keys.base}queue:*"))
    stack.worker()
    assert (await stack.wait(run)).status == "succeeded"


async def test_full_redis_refuses_new_runs_and_finishes_those_it_has(own_stack, own_redis):
    stack = await own_stack(redis_url=own_redis.url)
    stack.worker()
    skill = await stack.publish("""
        @effect
        def pay(): mark("pay")
        async def first(state): await gate(), pay()
        def second(state): return {"result": ask("?") * 5000}
    """)
    run = await stack.runs.submit(skill)
    await stack.marked("gate")
    with own_redis.client() as client:
        client.config_set("maxmemory", 1)
        with pytest.raises(UnavailableError, match="Redis is full"):
            await stack.runs.submit(skill)
        stack.open()
        await stack.runs.resume((await stack.wait(run)).id, "x")
        client.config_set("maxmemory", 0)
    assert (await stack.wait(run)).output["result"] == "x" * 5000
    assert (len(await stack.runs.list()), stack.marks) == (1, ["gate", "pay"])


async def test_step_waits_for_the_memory_service_to_come_back(own_stack, tmp_path):
    with MemoryService(tmp_path / "service") as service:
        stack = await own_stack(memory_url=service.url, outage_seconds=0)
        stack.worker()
        await stack.app.memory.remember("Likes tea", user="u1")
        service.kill()
        source = "async def work(state): mark('work'); return {'result': await recall('drink')}"
        run = await stack.submit(source, 'memory = "read"', user="u1")
        await until(lambda: "waiting for the memory service" in stack.cluster.workers[0].stderr)
        await asyncio.to_thread(service.start)
        run = await stack.wait(run)
    assert ([memory["text"] for memory in run.output["result"]], stack.marks) == (
        ["Likes tea"],
        ["work"],
    )


async def test_held_runs_go_on_only_when_released(own_stack):
    stack = await own_stack()
    first = stack.worker()
    asking = await stack.run("def work(state): return {'result': ask('?')}")
    running = await stack.submit("async def work(state): await gate()")
    await stack.marked("gate")
    first.kill()
    queued = await stack.submit("def work(state): mark('queued')")
    assert await hold_unfinished(stack.backend.database, stack.cluster.settings["prefix"]) == 3
    stack.open()
    stack.worker()
    await stack.run("def work(state): pause_for(0.5)")
    held = [await stack.wait(run) for run in (asking, running, queued)]
    assert ([run.waiting_on for run in held], stack.marks) == (["operator"] * 3, ["gate"])
    with pytest.raises(ConflictError, match="is held"):
        await stack.runs.resume(asking.id, 1)
    released = [await stack.wait(await stack.runs.retry(run.id)) for run in held]
    assert [run.status for run in released] == ["waiting", "succeeded", "succeeded"]
    assert (await stack.answer(asking, 1)).output["result"] == 1
