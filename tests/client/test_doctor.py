import pytest

from stepwell.client.doctor import check_memory, check_model, check_webhooks
from stepwell.client.doctor.redis import check_redis
from stepwell.config.settings import Settings
from tests.support.programs import free_port
from tests.support.redis_groups import SLOTS, RedisCluster, RedisReplicas, ask, cut_links
from tests.support.redis_server import RedisServer

SAFE = ("--appendonly", "yes", "--appendfsync", "always")
IN_MEMORY = ("--appendonly", "no")
NO_CONFIG = ("--rename-command", "CONFIG", "")
NO_PERMISSION = {"redis permissions": "failed"}


async def findings(url, **settings):
    checks = await check_redis(Settings(redis_url=url, **settings))
    assert all(check.remedy for check in checks if check.status != "ok")
    assert "hunter2" not in str(checks)
    return {x.name: x.status for x in checks if x.status != "ok" and x.name != "workers"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (SAFE, {}),
        (IN_MEMORY, {"redis persistence": "failed"}),
        ((), {"redis fsync": "warning"}),
        ((*SAFE, "--maxmemory-policy", "volatile-lru"), {"redis eviction": "warning"}),
        ((*SAFE, "--maxmemory", "1"), {"redis room": "failed"}),
        (
            (*SAFE, *NO_CONFIG, "--maxmemory-policy", "allkeys-lru"),
            {"redis fsync": "warning", "redis eviction": "failed"},
        ),
        ((*SAFE, "--rename-command", "INFO", ""), {"redis": "failed"}),
        (
            (*SAFE, "--user", "default", "on", "nopass", "~*", "resetchannels", "+@all"),
            NO_PERMISSION,
        ),
        ((*SAFE, "--rename-command", "EVAL", ""), {"redis": "failed"}),
    ],
)
async def test_unsafe_redis_is_found(tmp_path, options, expected):
    with RedisServer(tmp_path, *options) as server:
        assert await findings(server.url) == expected


async def test_replica_is_found(tmp_path):
    with RedisServer(tmp_path, *SAFE, "--replicaof", "127.0.0.1", str(free_port())) as server:
        assert await findings(server.url) == {"redis": "failed"}


async def test_every_primary_of_a_cluster_is_checked_and_named(tmp_path):
    async def faults(url):
        checks = await check_redis(Settings(redis_url=url))
        return [(x.name, x.detail.split(": ")[0]) for x in checks if x.status == "failed"]

    everywhere = ("redis persistence", "All 3 primaries")
    with RedisCluster(tmp_path, *IN_MEMORY) as cluster:
        for node in cluster.nodes:
            ask(node, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
            assert await faults(cluster.url) == [
                everywhere,
                ("redis eviction", f"127.0.0.1:{node.port}"),
            ]
            ask(node, "CONFIG", "SET", "maxmemory-policy", "noeviction")
            assert "redis" in await findings(node.url)
        # The deployment's own keys are on one node, and the others matter as much.
        slot = ask(node, "CLUSTER", "KEYSLOT", "{deployment}")
        (lost := cluster.nodes[(slot * 3 // SLOTS + 1) % 3]).kill()
        assert ("redis", f"127.0.0.1:{lost.port}") in await faults(cluster.url)


async def test_too_few_replicas_for_the_setting_are_found(tmp_path):
    with RedisServer(tmp_path, *SAFE) as server:
        assert await findings(server.url, redis_replicas=1) == {"redis replicas": "failed"}


async def test_replica_that_writes_would_wait_for_in_vain_is_found(tmp_path):
    with RedisReplicas(tmp_path, *SAFE) as group:
        assert await findings(group.url) == {}
        assert await findings(group.url, redis_replicas=0) == {"redis replicas": "warning"}
        cut_links(group.primary, group.replicas)
        assert await findings(group.url) == {"redis replicas": "failed"}


@pytest.mark.parametrize(("secret", "status"), [(None, "warning"), ("a" * 32, "ok")])
def test_webhooks_need_a_secret(secret, status):
    [check] = check_webhooks(Settings(webhook_hosts=["localhost"], webhook_secret=secret))
    assert check.status == status


async def test_password_is_never_shown_whether_right_or_wrong(tmp_path):
    with RedisServer(tmp_path, *SAFE) as server:
        server.client().config_set("requirepass", "hunter2")
        right = server.url.replace("//", "//:hunter2@")
        assert await findings(right) == {}
        assert await findings(f"{server.url}?password=hunter2") == {}
        assert await findings(right.replace("hunter2", "hunter22")) == {"redis": "failed"}
    assert await findings(right) == {"redis": "failed"}


async def test_memory_service_is_asked_for_its_health(memory_url):
    assert (await check_memory(Settings(memory_url=memory_url))).status == "ok"
    away = await check_memory(Settings(memory_url=f"http://me:hunter2@127.0.0.1:{free_port()}"))
    assert away.status == "failed"
    assert "hunter2" not in str(away)
    assert "stepwell doctor" not in away.detail


@pytest.mark.parametrize(
    ("model", "key", "status"),
    [("openai:any", "hunter2", "ok"), ("openai:any", None, "failed"), ("nonsense", None, "failed")],
)
def test_model_needs_a_provider_and_its_key(monkeypatch, model, key, status):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    if key:
        monkeypatch.setenv("OPENAI_API_KEY", key)
    check = check_model(Settings(model=model))
    assert check.status == status
    assert "hunter2" not in str(check)
