"""Several real Redis servers on loopback: a Cluster, and a primary with replicas and sentinels."""

from contextlib import ExitStack, suppress
from pathlib import Path

import redis

from tests.support.programs import free_port, wait_until
from tests.support.redis_server import RedisServer

SLOTS = 16384


class _Group:
    def __init__(self, folder, *options):
        self._folder, self._options, self._running = Path(folder), options, ExitStack()

    def _start(self, name, *options, **more):
        (folder := self._folder / name).mkdir()
        return self._running.enter_context(RedisServer(folder, *options, **more))

    def __exit__(self, *_):
        self._running.close()


def ask(server, *command):
    with server.client() as client:
        return client.execute_command(*command)


def hosts(servers):
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)


class RedisCluster(_Group):
    def __enter__(self):
        buses = [free_port() for _ in range(3)]
        self.nodes = [
            self._start(f"node-{bus}", "--cluster-enabled", "yes", "--cluster-port", str(bus))
            for bus in buses
        ]
        for n, node in enumerate(self.nodes):
            ask(node, "CLUSTER", "ADDSLOTSRANGE", n * SLOTS // 3, (n + 1) * SLOTS // 3 - 1)
            ask(node, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        for node, bus in zip(self.nodes[1:], buses[1:], strict=True):
            ask(self.nodes[0], "CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        for node in self.nodes:
            wait_until(lambda n=node: b"state:ok" in ask(n, "CLUSTER", "INFO"), "the cluster")
        self.url = f"redis+cluster://{hosts(self.nodes)}"
        return self

    def client(self):
        return redis.RedisCluster("127.0.0.1", self.nodes[0].port, protocol=2)


class RedisSentinel(_Group):
    """One sentinel is a quorum here. It takes a primary for dead after half a second."""

    def __enter__(self):
        options = (*self._options, "--repl-diskless-sync-delay", "0")
        self.primary = self._start("primary", *options)
        follow = ("--replicaof", "127.0.0.1", str(self.primary.port))
        self.replicas = [self._start(f"replica-{n}", *options, *follow) for n in range(2)]
        wait_until(self._replicas_are_online, "the replicas")
        (file := self._folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 500\n"
            "sentinel failover-timeout main 5000\n"
        )
        self.sentinel = self._start("sentinel", "--sentinel", file=file)
        wait_until(self._sentinel_is_ready, "the sentinel")
        self.url = f"redis+sentinel://{hosts([self.sentinel])}/main"
        return self

    def _replicas_are_online(self):
        info = ask(self.primary, "INFO")
        return all(info.get(f"slave{n}", {}).get("state") == "online" for n in range(2))

    def _sentinel_is_ready(self):
        with suppress(redis.RedisError):
            known = ask(self.sentinel, "SENTINEL", "REPLICAS", "main")
            return sum(b"ok" in replica for replica in known) == 2
