"""Stepwell as its users run it: Redis, and the real commands with their default settings."""

import asyncio
import socket
import sys
import time

import redis

import stepwell
from bench.processes import PATIENCE, ROOT
from stepwell.config.settings import variable_name
from stepwell.embedded.redis.program import find_redis
from tests.support.programs import free_port

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_redis(processes, *options):
    port = free_port()
    place = ("--bind", "127.0.0.1", "--port", port, "--dir", processes.folder)
    processes.start("redis", find_redis(), *place, "--save", "", *options)
    processes.wait_until(lambda: listens(port), "Redis")
    return f"redis://127.0.0.1:{port}/0"


def in_memory(processes):
    """Settings for a Redis that writes nothing to disk, where that time is not wanted."""
    return {"redis_url": start_redis(processes), "allow_unsafe_redis": True}


class Deployment:
    """With `skills` from bench/skills. Without `redis_url`, on a Redis that fsyncs every write."""

    def __init__(self, processes, *skills, python=sys.executable, **settings):
        self._processes, self._command = processes, (python, "-m", "stepwell")
        self._settings = settings
        if "redis_url" not in settings:
            settings["redis_url"] = start_redis(processes, *DURABLE)
        self.variables = {variable_name(name): value for name, value in settings.items()}
        for skill in skills:
            publish = ("skills", "publish", ROOT / "bench" / "skills" / skill)
            processes.run("publish", *self._command, *publish, variables=self.variables)

    def start_worker(self, *options):
        command = (*self._command, "worker", *options)
        return self._processes.start("worker", *command, variables=self.variables)

    async def start_workers(self, app, count):
        """Returns once all of them take runs."""
        for _ in range(count):
            self.start_worker()
        await self.wait_for_workers(app, count)

    async def wait_for_workers(self, app, count):
        deadline = time.monotonic() + PATIENCE
        while len(await app._backend.fleet.workers()) < count:
            if time.monotonic() > deadline:
                raise self._processes.failure("a worker did not start")
            await asyncio.sleep(0.1)

    def start_server(self):
        port = free_port()
        serve = (*self._command, "serve", "--port", port)
        self.server = self._processes.start("server", *serve, variables=self.variables)
        self._processes.wait_until(lambda: listens(port), "`stepwell serve`")
        return f"http://127.0.0.1:{port}"

    def connect(self, **settings):
        return stepwell.connect(**self._settings | settings)

    def redis(self):
        return redis.Redis.from_url(self._settings["redis_url"], decode_responses=True)
