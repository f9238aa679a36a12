"""Several real Redis servers on loopback: a Cluster, and a primary with replicas and sentinels."""

from contextlib import ExitStack, suppress
from pathlib import Path

import redis
from redis.crc import key_slot

from stepwell.db.safety import online_replicas
from tests.support.programs import free_port, wait_until
from tests.support.redis_server import RedisServer

SLOTS = 16384
QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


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


def wait_for_replicas(primary, count):
    wait_until(lambda: online_replicas(ask(primary, "INFO")) == count, "the replicas")


def cut_links(primary, replicas):
    """A frozen replica would still get everything, from its socket's buffer.

    So the link is cut, and a password that the primary does not have keeps it from coming back.
    """
    for replica in replicas:
        ask(replica, "CONFIG", "SET", "masterauth", "lagging")
    ask(primary, "CLIENT", "KILL", "TYPE", "replica")


def mend_links(replicas):
    for replica in replicas:
        ask(replica, "CONFIG", "SET", "masterauth", "")


def hosts(servers):
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)


class RedisCluster(_Group):
    def __enter__(self):
        buses = [free_port() for _ in range(3)]
        self.nodes = [self._start_node(bus) for bus in buses]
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

    def node_of(self, keys):
        return self.nodes[key_slot(keys.base.encode()) * 3 // SLOTS]

    def add_replica(self, primary):
        replica, id = self._start_node(bus := free_port()), ask(primary, "CLUSTER", "MYID")
        ask(primary, "CLUSTER", "MEET", "127.0.0.1", replica.port, bus)
        wait_until(lambda: id in ask(replica, "CLUSTER", "NODES"), "the new node")
        ask(replica, "CLUSTER", "REPLICATE", id)
        wait_for_replicas(primary, 1)
        wait_until(lambda: ask(primary, "CLUSTER", "REPLICAS", id), "the primary to hear of it")
        return replica

    def _start_node(self, bus):
        clustered = ("--cluster-enabled", "yes", "--cluster-port", str(bus))
        return self._start(f"node-{bus}", *clustered, *QUICK_SYNC, *self._options)


class RedisReplicas(_Group):
    """A primary behind a plain URL, and its replicas."""

    def __init__(self, folder, *options, replicas=2):
        super().__init__(folder, *options)
        self._count = replicas

    def __enter__(self):
        options = (*self._options, *QUICK_SYNC)
        self.primary = self._start("primary", *options)
        follow = ("--replicaof", "127.0.0.1", str(self.primary.port))
        self.replicas = [self._start(f"replica-{n}", *options, *follow) for n in range(self._count)]
        wait_for_replicas(self.primary, self._count)
        self.url = self.primary.url
        return self


class RedisSentinel(RedisReplicas):
    """One sentinel is a quorum here. It takes a primary for dead after half a second."""

    def __enter__(self):
        super().__enter__()
        (file := self._folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 500\n"
            "sentinel failover-timeout main 5000\n"
        )
        self.sentinel = self._start("sentinel", "--sentinel", file=file)
        wait_until(self._sentinel_is_ready, "the sentinel")
        self.url = f"redis+sentinel://{hosts([self.sentinel])}/main"
        return self

    def _sentinel_is_ready(self):
        with suppress(redis.RedisError):
            known = ask(self.sentinel, "SENTINEL", "REPLICAS", "main")
            return sum(b"ok" in replica for replica in known) == self._count
