import asyncio

import pytest
from pydantic import SecretStr

from stepwell.db.keys import Keyspace
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import UNFENCED
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer


@pytest.fixture
def keys(settings):
    return Keyspace.of_tenant(settings.prefix, settings.tenant)


@pytest.fixture
def new_saver(database, keys):
    """Makes checkpointers that share only Redis, as two deliveries do."""

    def make(*, key=None, fence=UNFENCED, keys=keys, database=database, recent=None, **options):
        serializer = StateSerializer(Cipher(key and SecretStr(key)), **options)
        return RedisCheckpointer(database, keys, serializer, fence=fence, recent=recent)

    return make


@pytest.fixture
def saver(new_saver):
    return new_saver()


@pytest.fixture
def stored(redis_server, keys):
    """Everything in the tenant's keys: key -> its fields and values as one run of bytes."""

    def contents(client, key):
        match client.type(key):
            case b"zset":
                return client.zrange(key, 0, -1)
            case b"list":
                return client.lrange(key, 0, -1)
            case b"set":
                return sorted(client.smembers(key))
        return map(b"".join, sorted(client.hgetall(key).items()))

    def dump():
        with redis_server.client() as client:
            return {
                key.decode().removeprefix(keys.base): b"".join(contents(client, key))
                for key in client.scan_iter(f"{keys.base}*", 1000)
            }

    return dump


@pytest.fixture
def calls(database, monkeypatch):
    """Each script that is sent, with its arguments and its reply."""
    seen = []
    send = database.call

    async def call(script, keys, *arguments):
        assert asyncio.get_running_loop() is database.loop
        seen.append((script.path.stem, arguments, reply := await send(script, keys, *arguments)))
        return reply

    monkeypatch.setattr(database, "call", call)
    return seen
