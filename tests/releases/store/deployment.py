"""The embedded services on one home, reached only as a user reaches them."""

import asyncio
import signal
import socket
import tarfile
from contextlib import asynccontextmanager
from functools import cached_property

import httpx

import stepwell
from stepwell.embedded.control import shut_down_all
from tests.support.commands import Command
from tests.support.deployment import PATIENCE, Cluster
from tests.support.server import start_server

# Or a later release would rightly delete the runs and threads before the test has used them.
_CENTURY_DAYS = 36_500


def _be_nobody():
    """A worker names its host in events, and tar the owner of each file."""
    socket.gethostname = lambda: "host"
    tarfile.pwd = tarfile.grp = None


def unpack(backup, home):
    """A backup holds the home's own files, so this is what an upgrade in place finds."""
    with tarfile.open(backup) as archive:
        archive.extractall(home, filter="data")


class Deployment:
    def __init__(self, folder, **settings):
        self.folder, self.home = folder, folder / "home"
        fixed = {"home": self.home, "prefix": "stepwell", "retention_days": _CENTURY_DAYS}
        self._cluster = Cluster(folder, **fixed | settings)

    def connect(self, **settings):
        return stepwell.connect(**self._cluster.settings | settings)

    async def cli(self, *arguments):
        environment = self._cluster.environment() | {"LOGNAME": "maintainer"}
        command = Command(
            *arguments, "--json", cwd=self.folder, environment=environment, prepare=_be_nobody
        )
        await asyncio.to_thread(command.wait)
        assert command.code == 0, command.stderr
        return command.json

    async def request(self, key, method, path, body=None):
        async with httpx.AsyncClient(timeout=PATIENCE, verify=False, trust_env=False) as http:
            url, headers = self._server.url + path, {"x-api-key": key}
            reply = await http.request(method, url, json=body, headers=headers)
        return {"status": reply.status_code, "body": reply.json() if reply.content else None}

    def start_worker(self, **settings):
        return self._cluster.worker(prepare=_be_nobody, **settings)

    @asynccontextmanager
    async def working(self, **settings):
        worker = self.start_worker(**settings)
        yield
        worker.send(signal.SIGTERM)
        await asyncio.to_thread(worker.wait)
        assert worker.code == 0, worker.stderr

    @cached_property
    def _server(self):
        return start_server(self._cluster)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cluster.close()
        shut_down_all(self.home)
