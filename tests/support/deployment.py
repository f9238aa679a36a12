"""Real workers on a real Redis, and a client of theirs."""

import ast
import asyncio
import os
import tempfile
import time
import uuid
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from textwrap import dedent

import pytest

import stepwell
from stepwell.config.settings import Settings
from stepwell.graphs.engine.inspection import inspect_skill
from stepwell.skills.library.version import Signature
from stepwell.skills.reading.folder import read_skill
from tests.support.commands import Command
from tests.support.probe import read_marks
from tests.support.skill_folders import write

ROOT = Path(__file__).parents[2]
PATIENCE = float(os.environ.get("STEPWELL_TEST_PATIENCE", 60))

PRELUDE = '''"""A skill under test."""
import asyncio, operator, os, signal, time
from datetime import timedelta
from typing import Annotated, Any, TypedDict
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from stepwell import *
from tests.support.probe import blocking_gate, gate, mark, times_marked

class State(TypedDict, total=False):
    given: Any
    result: Any
    log: Annotated[list, operator.add]
'''


def skill_source(source):
    """Without a `graph`, each function that takes `state` is a step, in the order written."""
    source = dedent(source)
    body = ast.parse(source).body
    steps = [
        node.name
        for node in body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and [argument.arg for argument in node.args.args][:1] == ["state"]
    ]
    has_graph = "\ngraph = " in f"\n{source}" or "def graph(" in source
    chain = f"\ngraph = StateGraph(State).add_sequence([{', '.join(steps)}])"
    return PRELUDE + source + ("" if has_graph else f"{chain}.add_edge(START, {steps[0]!r})\n")


def write_skill(folder, source, manifest="", **files):
    others = {f"{name}.py": text for name, text in files.items()}
    return write(folder, {"graph.py": skill_source(source), "skill.toml": manifest, **others})


async def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while True:
        result = condition()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)


class Cluster:
    """A prefix on a Redis, and the workers that a test started on it."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.settings = {"prefix": f"test-{uuid.uuid4().hex[:8]}", "home": folder, **settings}
        self.workers, self.servers = [], []

    def environment(self, **settings):
        variables = Settings(**self.settings | settings).as_environment()
        return variables | {"PROBE_FOLDER": str(self.folder), "PYTHONPATH": str(ROOT)}

    def worker(self, *arguments, prepare=None, **settings):
        environment = self.environment(**settings)
        command = Command(
            "worker", *arguments, cwd=self.folder, environment=environment, prepare=prepare
        )
        self.workers.append(command)
        return command

    def close(self):
        for command in self.workers + self.servers:
            command.kill()


class Stack:
    """A test's own tenant of a cluster."""

    def __init__(self, cluster, tenant, app):
        self.cluster, self.tenant, self.app = cluster, tenant, app
        self.runs, self.threads, self.worker = app.runs, app.threads, cluster.worker
        self.backend = app._backend
        self.folder = cluster.folder / tenant
        self.folder.mkdir(exist_ok=True)

    async def publish(self, source, manifest="", *, name=None, canary=None, **files):
        """A skill made of `PRELUDE` and `source`. Gives its name."""
        name = name or f"skill-{uuid.uuid4().hex[:8]}"
        folder = Path(tempfile.mkdtemp(dir=self.folder), name)
        return await self.publish_folder(write_skill(folder, source, manifest, **files), canary)

    async def publish_folder(self, folder, canary=None):
        async def inspect_here(skill):  # Saves the seconds that a new process would take.
            return inspect_skill(skill)

        skill = read_skill(folder)
        await self.backend.library.publish(skill, inspect_here, Signature(by="test"), canary)
        return skill.name

    async def submit(self, source, manifest="", input=None, **options):
        return await self.runs.submit(await self.publish(source, manifest), input, **options)

    async def run(self, source, manifest="", input=None, **options):
        return await self.wait(await self.submit(source, manifest, input, **options))

    async def wait(self, run):
        return await self.runs.wait(run.id, PATIENCE)

    async def answer(self, run, answer, **options):
        return await self.wait(await self.runs.resume(run.id, answer, **options))

    async def cancel_running(self, run):
        """Returns once its worker has heard, until when it may still begin a step."""
        await self.runs.cancel(run.id)

        def has_heard():
            lines = (line for it in self.cluster.workers for line in it.stderr.splitlines())
            return any(run.id in line and "run stopping" in line for line in lines)

        await until(has_heard, "the worker to hear of the cancel")

    async def until_status(self, run, status):
        async def reached():
            found = await self.runs.get(run.id)
            return found if found.status == status else None

        return await until(reached, f"the run to be {status}")

    async def events(self, run, *types):
        found = [event async for event in self.runs.events(run.id, follow=False)]
        return [event for event in found if not types or event.type in types]

    async def keys(self):
        """The tenant's keys in Redis, without their prefix or those that belong to no run."""
        base = self.app._tenant.keys.base
        found = await self.backend.database.execute("KEYS", f"{base}*")
        names = (key.decode().removeprefix(base) for key in found)
        lasting = ("tallies:", "totals", "archive:cursors")
        return sorted(name for name in names if not name.startswith(lasting))

    async def wake_reconcilers(self):
        """After a test has moved a due time by hand."""
        channel = self.backend.fleet.keys.key("due")
        await self.backend.database.execute("PUBLISH", channel, f"{self.tenant} 0")

    @property
    def marks(self):
        return [text for _, text in read_marks(self.folder)]

    async def marked(self, text, times=1):
        """The process that made the mark, once it has been made that often."""
        await until(lambda: self.marks.count(text) >= times, f"the mark {text!r}")
        return [pid for pid, mark in read_marks(self.folder) if mark == text][times - 1]

    async def worker_at(self, text, times=1):
        pid = await self.marked(text, times)
        return next(worker for worker in self.cluster.workers if worker.pid == pid)

    def open(self, gate="gate"):
        (self.folder / f"open-{gate}").touch()

    async def cli(self, *arguments):
        environment = self.cluster.environment(tenant=self.tenant)
        command = Command(*arguments, cwd=self.folder, environment=environment)
        return await asyncio.to_thread(command.wait)


@asynccontextmanager
async def tenant_of(cluster, tenant=None):
    tenant = tenant or f"tenant-{uuid.uuid4().hex[:8]}"
    async with stepwell.connect(**cluster.settings, tenant=tenant) as app:
        yield Stack(cluster, tenant, app)


@pytest.fixture(scope="session")
def shared_cluster(redis_server, memory_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    blobs = str(tmp_path_factory.mktemp("blobs"))
    cluster = Cluster(folder, redis_url=redis_server.url, memory_url=memory_url, blob_url=blobs)
    cluster.worker()
    yield cluster
    cluster.close()


@pytest.fixture
async def stack(shared_cluster):
    """A tenant of its own, with a worker and a memory service that all tests share."""
    async with tenant_of(shared_cluster) as stack:
        yield stack
        for run in await stack.runs.list(status="running"):
            with suppress(stepwell.ConflictError):  # It has just ended.
                await stack.runs.cancel(run.id)


@pytest.fixture
async def own_stack(redis_server, tmp_path):
    """Makes a deployment with these settings and a short lease. The test starts its workers."""
    async with AsyncExitStack() as cleanup:

        async def deploy(**settings):
            defaults = {"redis_url": redis_server.url, "lease_seconds": 2}
            cluster = Cluster(tmp_path, **defaults | settings)
            cleanup.callback(cluster.close)
            return await cleanup.enter_async_context(tenant_of(cluster))

        yield deploy
        for log in tmp_path.glob(".command-*/output.2"):
            print(log.read_text()[-2000:])  # Shown if the test failed.
