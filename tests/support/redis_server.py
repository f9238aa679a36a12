"""A real Redis on loopback, which a test can kill and start again."""

import subprocess

import redis

from stepwell.embedded.redis.program import find_redis
from tests.support.programs import free_port, wait_until


class RedisServer:
    def __init__(self, folder, *options, program=None, file=None):
        self.folder, self.port = folder, (port := free_port())
        self.url = f"redis://127.0.0.1:{port}/0"
        self._command = [
            program or find_redis(),
            *([file] if file else []),
            *("--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""),
            # Stepwell takes runs on it, and no test waits for the disk unless it asks to.
            *(() if file else ("--appendonly", "yes", "--appendfsync", "no")),
            *options,
        ]

    def start(self, *options):
        self.process = subprocess.Popen([*self._command, *options], stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        return redis.Redis.from_url(self.url, retry=None, protocol=2)

    def _answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
