"""One run, one shard or one write is in trouble, and everything else goes on."""

import asyncio
import itertools
import signal
from contextlib import AsyncExitStack

import pytest

from stepwell.db.keys import Keyspace
from tests.support.deployment import tenant_of, until
from tests.support.receiver import SECRET, Hook, Receiver
from tests.support.redis_groups import RedisCluster, ask
from tests.support.redis_server import RedisServer

NAPS = "def work(state): pause_for(0.2)"
PAYS = """
@effect
def pay(): mark("paid")
async def first(state): await gate(), pay()
def second(state): return {"result": "x" * 5000}
"""
DAMAGE = {
    "newer format": lambda key: [("HSET", key, "format", 3)],
    "evicted": lambda key: [("DEL", key)],
    "another type": lambda key: [("DEL", key), ("SET", key, "text")],
    "a field missing": lambda key: [("HDEL", key, "thread", "ticket")],
}


async def reasons(stack, run):
    return [event.data.get("reason") for event in await stack.events(run, "status")]


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield Hook(receiver, "/hook")


async def test_unreadable_runs_and_schedules_hold_up_no_other_timer(own_stack, hook):
    stack = await own_stack(webhook_hosts=[hook.url.removesuffix("/hook")], webhook_secret=SECRET)
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    skill = await stack.publish(NAPS)
    for damage in DAMAGE.values():
        delayed = await stack.runs.submit(skill, delay=0.01)
        ended = await stack.runs.cancel((await stack.runs.submit(skill, webhook=hook.url)).id)
        await execute("ZADD", keys.key("ended"), 0, ended.id)
        for command in damage(keys.key("run", delayed.id)) + damage(keys.key("run", ended.id)):
            await execute(*command)
    await execute("HSET", keys.key("schedules"), "newer", '{"format": 2}\n')
    await execute("ZADD", keys.key("schedules", "due"), 1, "newer")
    await stack.app.schedules.create(skill, cron="* * * * * *", user="cron")
    worker = stack.worker()

    run = await stack.runs.submit(skill, delay=0.1, webhook=hook.url)
    assert (await stack.wait(run)).status == "succeeded"
    await until(lambda: any(run.id.encode() in each.body for each in hook.received))
    await until(lambda: stack.runs.list(user="cron"), "the schedule to fire")
    assert "format 3" in worker.stderr and "A newer Stepwell stored a schedule" in worker.stderr


async def test_run_that_was_passed_over_goes_on_once_it_can_be_read(own_stack):
    stack = await own_stack()
    run = await stack.submit(NAPS, delay=0.01)
    key = stack.app._tenant.keys.key("run", run.id)
    await stack.backend.database.execute("HSET", key, "format", 3)
    worker = stack.worker()
    await until(lambda: run.id in worker.stderr, "the complaint")
    await stack.backend.database.execute("HSET", key, "format", 2)
    assert (await stack.wait(run)).status == "succeeded"


async def test_unreadable_run_costs_no_neighbour_its_lease_or_its_end(own_stack):
    stack = await own_stack(lease_seconds=1)
    stack.worker()
    skill = await stack.publish("async def work(state): await gate()")
    damaged, sound, behind = [await stack.runs.submit(skill, thread=t) for t in ("a", "b", "b")]
    await stack.marked("gate", times=2)
    for run in (damaged, behind):
        key = stack.app._tenant.keys.key("run", run.id)
        await stack.backend.database.execute("HSET", key, "format", 3)
    await asyncio.sleep(1.5)
    stack.open()
    assert (await stack.wait(sound)).status == "succeeded"
    assert await reasons(stack, sound) == [None] * 3


async def test_runs_that_were_evicted_or_half_written_can_be_listed_and_deleted(stack):
    skill = await stack.publish(NAPS)
    evicted, half = [await stack.runs.submit(skill, thread="t", delay=600) for _ in range(2)]
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    await execute("DEL", keys.key("run", evicted.id))
    await execute("HDEL", keys.key("run", half.id), "status", "updated")
    assert [run.id for run in await stack.runs.list()] == [half.id]
    await stack.threads.delete("t")
    assert await stack.keys() == []


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_shard_that_is_down_stalls_only_its_own_tenants(own_stack, tmp_path, fault):
    async with AsyncExitStack() as cleanup:
        cluster = cleanup.enter_context(RedisCluster(tmp_path, "--cluster-node-timeout", "600000"))
        stack = await own_stack(redis_url=cluster.url, lease_seconds=1)
        home = cluster.node_of(stack.backend.fleet.keys)
        doomed = next(node for node in cluster.nodes if node is not home)

        async def tenant_on(node):
            names = (f"tenant-{n}" for n in itertools.count())
            name = next(n for n in names if cluster.node_of(Keyspace.of_tenant("any", n)) is node)
            return await cleanup.enter_async_context(tenant_of(stack.cluster, name))

        cut_off, spared = await tenant_on(doomed), await tenant_on(home)
        holds = await stack.publish("async def work(state): await gate()")
        naps = await stack.publish(NAPS)
        worker = stack.worker("--concurrency", 3)
        held = [await tenant.runs.submit(holds) for tenant in (cut_off, spared)]
        await cut_off.marked("gate"), await spared.marked("gate")
        # A backlog that would fill every free seat, which this worker first sees in the outage.
        blocker = await tenant_on(next(n for n in cluster.nodes if n not in (home, doomed)))
        await blocker.runs.submit(holds)
        await blocker.marked("gate")
        backlog = [await cut_off.runs.submit(naps) for _ in range(5)]
        doomed.process.send_signal(fault)
        blocker.open()

        assert (await spared.wait(await spared.runs.submit(naps))).status == "succeeded"
        due = ask(home, "ZSCORE", spared.app._tenant.keys.key("due"), held[1].id)
        assert float(due) > ask(home, "TIME")[0] * 1000, worker.stderr

        if fault == signal.SIGKILL:
            doomed.process.wait()
            await asyncio.to_thread(doomed.start)
        doomed.process.send_signal(signal.SIGCONT)
        for tenant, runs in ((spared, held[1:]), (cut_off, [held[0], *backlog])):
            tenant.open()
            for run in runs:
                assert (await tenant.wait(run)).status == "succeeded"
                assert "worker lost" not in await reasons(tenant, run)


def hold_up_with_a_script(redis):
    connection = redis.client().connection_pool.get_connection()
    connection.send_command("EVAL", "while true do end", 0)
    return lambda: (ask(redis, "SCRIPT", "KILL"), connection.disconnect())


def break_the_disk(redis):
    """A snapshot cannot be moved to a name that a folder has."""
    (in_the_way := redis.folder / "dump.rdb").mkdir()
    ask(redis, "CONFIG", "SET", "save", "3600 1")
    ask(redis, "BGSAVE")
    return lambda: (in_the_way.rmdir(), ask(redis, "SAVE"))


def take_permissions(redis):
    ask(redis, "ACL", "SETUSER", "default", "-@scripting")
    return lambda: ask(redis, "ACL", "SETUSER", "default", "+@all")


def demand_replicas(redis):
    ask(redis, "CONFIG", "SET", "min-replicas-to-write", 1)
    return lambda: ask(redis, "CONFIG", "SET", "min-replicas-to-write", 0)


async def test_redis_that_refuses_for_a_while_is_an_outage(own_stack, tmp_path):
    faults = {
        "BUSY": hold_up_with_a_script,
        "MISCONF": break_the_disk,
        "ACL SETUSER": take_permissions,
        "NOREPLICAS": demand_replicas,
    }
    with RedisServer(tmp_path, "--busy-reply-threshold", "10") as redis:
        stack = await own_stack(redis_url=redis.url, lease_seconds=1)
        worker = stack.worker()
        skill = await stack.publish(PAYS)
        for said, cause in faults.items():
            async with tenant_of(stack.cluster) as tenant:
                run = await tenant.runs.submit(skill)
                await tenant.marked("gate")
                mend = cause(redis)
                await until(lambda said=said: said in worker.stderr, said)
                tenant.open()
                await asyncio.sleep(1.1)  # Past the lease.
                mend()
                assert (await tenant.wait(run)).status == "succeeded"
                assert (tenant.marks, await reasons(tenant, run)) == (["gate", "paid"], [None] * 3)


async def while_unwritable(stack, key, condition):
    """Redis refuses each write to the key, since it holds another type, until `condition`."""
    execute = stack.backend.database.execute
    swap = "redis.pcall('RENAME', KEYS[1], KEYS[1] .. ':aside') redis.call('SET', KEYS[1], '')"
    back = "redis.call('DEL', KEYS[1]) redis.pcall('RENAME', KEYS[1] .. ':aside', KEYS[1])"
    await execute("EVAL", swap, 1, key)
    stack.open()
    await until(condition)
    await execute("EVAL", back, 1, key)


async def test_events_whose_write_failed_are_written_later_and_once(own_stack):
    stack = await own_stack(lease_seconds=10)
    worker = stack.worker()
    skill = await stack.publish(PAYS)
    run = await stack.runs.submit(skill)
    await stack.marked("gate")
    key = stack.app._tenant.keys.key("run", run.id, "events")
    await while_unwritable(stack, key, lambda: "WRONGTYPE" in worker.stderr)
    assert (await stack.wait(run)).status == "succeeded"

    undisturbed = await stack.wait(await stack.runs.submit(skill))
    logs = [
        [(event.type, event.step, event.data.get("attempt")) for event in await stack.events(each)]
        for each in (run, undisturbed)
    ]
    assert logs[0] == logs[1]


async def test_event_that_can_never_be_stored_takes_no_other_with_it(stack):
    run = await stack.run("""
        from stepwell.graphs.journal.attempt import active
        def first(state): active.get().emit("custom", value=object())
        def second(state): pass
    """)
    assert run.status == "succeeded"
    [custom] = await stack.events(run, "custom")
    assert "cannot be stored as JSON" in custom.data["omitted"]
    assert [event.step for event in await stack.events(run, "step_finished")] == ["first", "second"]


BIG_OUTPUT = "async def work(state): await gate()"


async def test_outcome_whose_write_failed_is_stored_later_and_no_step_is_blamed(own_stack):
    stack = await own_stack(lease_seconds=10)
    worker = stack.worker()
    run = await stack.submit(BIG_OUTPUT, input={"given": "x" * 5000})
    await stack.marked("gate")
    key = stack.app._tenant.keys.key("thread", run.thread, "payloads")
    await while_unwritable(stack, key, lambda: "WRONGTYPE" in worker.stderr)
    assert (await stack.wait(run)).output["given"] == "x" * 5000
    assert await reasons(stack, run) == [None] * 3


async def test_outcome_that_cannot_be_stored_fails_its_run_with_the_true_cause(own_stack):
    stack = await own_stack(lease_seconds=1)
    stack.worker()
    run = await stack.submit(BIG_OUTPUT, input={"given": "x" * 5000})
    await stack.marked("gate")

    async def has_failed():
        return (await stack.runs.get(run.id)).error

    key = stack.app._tenant.keys.key("thread", run.thread, "payloads")
    await while_unwritable(stack, key, has_failed)
    error = await has_failed()
    assert "could not be stored" in error and "WRONGTYPE" in error and "crash" not in error
    assert (await stack.wait(await stack.runs.retry(run.id))).status == "succeeded"
    assert stack.marks == ["gate"]


@pytest.mark.parametrize("part", ["data", "events"])
async def test_end_that_redis_stopped_halfway_is_completed(own_stack, part):
    stack = await own_stack(lease_seconds=1)
    worker = stack.worker()
    skill = await stack.publish(BIG_OUTPUT)
    run, behind = [await stack.runs.submit(skill, thread="t") for _ in range(2)]
    await stack.marked("gate")
    key = stack.app._tenant.keys.key("run", run.id, part)
    await while_unwritable(stack, key, lambda: "run lost" in worker.stderr)
    assert [(await stack.wait(each)).status for each in (behind, run)] == ["succeeded"] * 2
    assert "worker lost" not in await reasons(stack, run)
