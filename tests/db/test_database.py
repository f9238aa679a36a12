import asyncio
from contextlib import aclosing

import pytest
from redis.exceptions import ResponseError

from stepwell import InvalidInputError, UnavailableError
from stepwell.core.errors import FencedError
from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.db.scripts import Script
from tests.support.redis_server import RedisServer


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


def connected(url, patience=0):
    return aclosing(Database(url, patience=patience))


async def test_script_call_rides_out_a_restart_that_also_empties_the_script_cache(server, tmp_path):
    (tmp_path / "add.lua").write_text("#!lua\nreturn redis.call('INCRBY', KEYS[1] .. 'n', ARGV[1])")
    script, keys = Script(tmp_path / "add.lua"), Keyspace.of_tenant("app", "acme")
    async with connected(server.url, patience=60) as database:
        assert await database.call(script, keys, 1) == 1
        server.kill()
        call = asyncio.create_task(database.call(script, keys, 2))
        await asyncio.sleep(0.1)
        await asyncio.to_thread(server.start)
        assert await call == 3


async def test_redis_that_is_away_or_refuses_the_password_is_named_without_it(server):
    async with connected(server.url.replace("//", "//me:hunter2@"), patience=0.1) as database:
        with pytest.raises(UnavailableError, match="refused the credentials") as refused:
            await database.execute("PING")
        server.kill()
        with pytest.raises(UnavailableError, match="cannot be reached") as away:
            await database.execute("PING")
    for error in (refused, away):
        assert server.url in str(error.value)
        assert "hunter2" not in str(error.value)


async def test_full_redis_refuses_writes_and_still_serves_reads(server):
    async with connected(server.url) as database:
        await database.execute("SET", "key", "old")
        await database.execute("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(UnavailableError, match="Redis is full"):
            await database.execute("SET", "key", "new")
        assert await database.execute("GET", "key") == b"old"


async def test_only_a_fenced_reply_counts_as_fenced(database):
    with pytest.raises(FencedError):
        await database.execute("EVAL", "return redis.error_reply('FENCED old epoch')", 0)
    with pytest.raises(ResponseError):
        await database.execute("EVAL", "return redis.error_reply('OTHER not FENCED')", 0)


async def test_other_threads_and_loops_can_use_it(database):
    def from_another_thread():
        blocking = database.block(database.execute("ECHO", "a"))
        return blocking, asyncio.run(database.execute("ECHO", "b"))

    assert await asyncio.to_thread(from_another_thread) == (b"a", b"b")


async def test_callers_that_share_the_connection_each_get_their_own_reply(database):
    replies = await asyncio.gather(*(database.execute("ECHO", n) for n in range(300)))
    assert list(map(int, replies)) == list(range(300))


async def test_url_of_another_kind_is_refused():
    with pytest.raises(InvalidInputError, match="STEPWELL_REDIS_URL"):
        Database("localhost:6379", patience=0)
