import uuid

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.capabilities import Capability
from pydantic import SecretStr

from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer
from tests.support.programs import free_port, require_program, wait_until
from tests.support.redis_server import RedisServer


async def assert_conforms(server, key=None):
    database = Database(server.url, patience=5)

    @checkpointer_test(name="RedisCheckpointer")
    async def checkpointer():
        keys = Keyspace.of_tenant(uuid.uuid4().hex, "acme")
        yield RedisCheckpointer(database, keys, StateSerializer(Cipher(key)))

    report = await validate(checkpointer)
    await database.aclose()

    assert set(report.results) == {capability.value for capability in Capability}
    for name, result in report.results.items():
        assert (result.failures, result.tests_skipped) == ([], 0), name
        assert result.passed and result.tests_passed > 0, name


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
async def test_passes_all_of_langgraphs_conformance_suite(program, tmp_path):
    with RedisServer(tmp_path, program=require_program(program)) as server:
        await assert_conforms(server)


async def test_conforms_with_encryption(redis_server):
    await assert_conforms(redis_server, SecretStr("k" * 32))


async def test_conforms_on_a_cluster_node_which_refuses_keys_of_other_slots(tmp_path):
    options = "--cluster-enabled", "yes", "--cluster-port", str(free_port())
    with RedisServer(tmp_path, *options) as server, server.client() as client:
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: client.cluster("info")["cluster_state"] == "ok", "the cluster")
        await assert_conforms(server)
