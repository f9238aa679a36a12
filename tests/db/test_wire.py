import asyncio
import signal
from contextlib import aclosing

import pytest
from redis.crc import key_slot

import stepwell
from stepwell import InvalidInputError, UnavailableError
from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.db.topology import Address, without_credentials
from tests.support.deployment import tenant_of
from tests.support.redis_groups import RedisCluster, RedisSentinel, ask

PAYS = """
@effect
def pay():
    mark("paid")

async def charge(state):
    pay()
    await gate()
    return {"result": ask("Sure?")}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("nodes")) as cluster:
        yield cluster


def test_group_urls_name_their_servers_and_hide_their_passwords():
    url = "rediss+sentinel://me:p%40ss@a,[::1]:7/main/2?sentinel_password=hunter2"
    address = Address.of(url)
    assert (address.seeds, address.service) == ([("a", 26379), ("::1", 7)], "main")
    assert (address.options["password"], address.options["db"]) == ("p@ss", 2)
    assert address.sentinel_password == "hunter2"
    assert without_credentials(url) == "rediss+sentinel://a,[::1]:7/main/2"
    assert Address.of("redis+cluster://a:1,b").seeds == [("a", 1), ("b", 6379)]


@pytest.mark.parametrize(
    "url",
    [
        *("redis+sentinel://a", "redis+cluster://a/1", "redis+cluster://a,", "redis+ring://a"),
        "redis://a/0?no_such_option=1",
    ],
)
def test_malformed_url_is_refused(url):
    with pytest.raises(InvalidInputError, match="STEPWELL_REDIS_URL"):
        Address.of(url)


async def test_cancelled_caller_leaves_the_others_their_own_replies(database):
    calls = [asyncio.create_task(database.execute("ECHO", n)) for n in range(6)]
    await asyncio.sleep(0)
    calls[0].cancel()
    await asyncio.sleep(0)
    calls[3].cancel()
    assert [int(await calls[n]) for n in (1, 2, 4, 5)] == [1, 2, 4, 5]


async def test_runs_of_tenants_on_every_node_pause_and_finish(cluster, own_stack):
    stack = await own_stack(redis_url=cluster.url)
    stack.worker()
    skill = await stack.publish(PAYS)
    names = (f"tenant-{n}" for n in range(50))
    by_node = {cluster.node_of(Keyspace.of_tenant("any", name)): name for name in names}
    assert len(by_node) == 3
    for name in by_node.values():
        async with tenant_of(stack.cluster, name) as tenant:
            tenant.open()
            run = await tenant.wait(await tenant.runs.submit(skill))
            assert (await tenant.answer(run, "yes")).output["result"] == "yes"
            assert tenant.marks.count("paid") == 1


async def test_commands_wait_while_their_slot_moves_to_another_node(cluster):
    keys = Keyspace.of_tenant("moving", "acme")
    slot, source = key_slot(keys.base.encode()), cluster.node_of(keys)
    target = next(node for node in cluster.nodes if node is not source)
    source_id, target_id = (ask(node, "CLUSTER", "MYID") for node in (source, target))
    async with aclosing(Database(cluster.url, patience=60)) as database:
        await database.execute("SET", keys.key("n"), 41)
        ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        script = "return redis.call('INCR', KEYS[1] .. 'n')"
        adding = asyncio.create_task(database.execute("EVAL", script, 1, keys.base))
        await asyncio.sleep(0.1)
        assert not adding.done()
        ask(source, "MIGRATE", "127.0.0.1", target.port, keys.key("n"), 0, 5000)
        for node in dict.fromkeys([target, *cluster.nodes]):
            ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
        assert await adding == 42


async def test_plain_url_of_a_cluster_node_names_the_right_scheme(cluster):
    async with aclosing(Database(cluster.nodes[0].url, patience=0)) as database:
        with pytest.raises(UnavailableError, match=r"redis\+cluster://"):
            for n in range(50):
                await database.execute("GET", f"key-{n}")


async def test_write_counts_only_once_replicated_and_so_survives_a_failover(tmp_path, own_stack):
    with RedisSentinel(tmp_path) as group:
        stack = await own_stack(redis_url=group.url, outage_seconds=60)
        stack.worker()
        run = await stack.submit(PAYS)
        await stack.marked("paid")

        for replica in group.replicas:
            replica.process.send_signal(signal.SIGSTOP)
        async with stepwell.connect(**stack.cluster.settings | {"outage_seconds": 0}) as impatient:
            with pytest.raises(UnavailableError, match=r"0 of the [12] replicas"):
                await impatient.runs.submit(run.skill)
        for replica in group.replicas:
            replica.process.send_signal(signal.SIGCONT)
        await stack.runs.get(run.id)

        group.primary.kill()
        stack.open()
        assert (await stack.answer(await stack.wait(run), "yes")).status == "succeeded"
        assert stack.marks.count("paid") == 1


async def test_callers_of_a_large_batch_are_woken_in_order_and_not_all_in_one_turn(database):
    woken, seen = [], set()

    async def call(n):
        woken.append(int(await database.execute("ECHO", n)))

    calls = asyncio.gather(*map(call, range(1000)))
    while not calls.done():
        seen.add(len(woken))
        await asyncio.sleep(0)
    assert woken == list(range(1000))
    assert seen == {0, 250, 500, 750, 1000}
