"""deploy/, as far as it can be tested without a container engine."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from langgraph_sdk import get_client

from stepwell.config.settings import Settings
from stepwell.runtime.worker.delivery.delivery import RELEASE_SECONDS
from tests.support.commands import Command
from tests.support.deployment import PATIENCE, ROOT, until, write_skill
from tests.support.programs import free_port, require_program

SECRETS = {"REDIS_PASSWORD": "0a" * 16, "MEMORY_TOKEN": "1b" * 16, "QDRANT_API_KEY": "2c" * 16}
STOPPING = ("worker", "server", "memory")


def compose_config(folder, secrets):
    """Of a copy, so that a developer's own deploy/.env plays no part."""
    shutil.copy(ROOT / "deploy/compose.yaml", folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    command = [require_program("docker-compose"), "--profile", "cli", "config", "--format", "json"]
    environment = {"HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    done = compose_config(tmp_path_factory.mktemp("compose"), SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing, tmp_path):
    done = compose_config(tmp_path, SECRETS | {missing: ""})
    assert done.returncode != 0 and missing in done.stderr


def test_only_the_server_is_published_and_only_on_loopback(services):
    ports = [
        (name, port["host_ip"]) for name in services for port in services[name].get("ports", ())
    ]
    assert ports == [("server", "127.0.0.1")]


def test_qdrant_keeps_its_data_and_its_snapshots_on_volumes(services):
    kept = {it["target"] for it in services["qdrant"]["volumes"] if it.get("source")}
    assert kept == {"/qdrant/storage", "/qdrant/snapshots"}


def test_worker_has_time_to_hand_over_its_runs(services):
    minutes, seconds = re.fullmatch(
        r"(\d+)m(\d+)s", services["worker"]["stop_grace_period"]
    ).groups()
    assert 60 * int(minutes) + int(seconds) > Settings().drain_seconds + RELEASE_SECONDS


def test_dockerfile_copies_exactly_what_dockerignore_lets_in():
    copies = re.findall(
        r"^COPY (?!--from)(.*) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.M
    )
    let_in = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert sorted(" ".join(copies).split()) == sorted(let_in)
    assert all((ROOT / path).exists() for path in let_in)


class Processes:
    """The services, moved to free ports on loopback. Qdrant is the tests' stand-in."""

    def __init__(self, services, qdrant, folder, cleanup):
        self._folder, self._cleanup = folder, cleanup
        self.ports = {port: str(free_port()) for port in ("6379", "7700", "8123", "8124")}
        text = re.sub(
            r"(?<=[@/])(redis|memory)(?=:\d)|0\.0\.0\.0", "127.0.0.1", json.dumps(services)
        )
        text = re.sub(rf'({"|".join(self.ports)})(?=["/])', lambda port: self.ports[port[1]], text)
        (blobs := folder / "blobs").mkdir()
        text = text.replace(services["worker"]["volumes"][0]["target"], str(blobs))
        self._services = json.loads(text)
        self._services["memory"]["environment"]["STEPWELL_QDRANT_URL"] = qdrant.url
        qdrant.api_key = services["qdrant"]["environment"]["QDRANT__SERVICE__API_KEY"]
        qdrant.version = services["qdrant"]["image"].rpartition(":v")[2]

    def start_redis(self):
        program, *arguments = self._services["redis"]["command"]
        command = [require_program(program), *arguments, "--bind", "127.0.0.1"]
        redis = self._cleanup.enter_context(subprocess.Popen(command, cwd=self._folder))
        self._cleanup.callback(redis.kill)

    def start(self, name, *arguments):
        service, folder = self._services[name], self._folder / name
        folder.mkdir(exist_ok=True)
        command = Command(
            *(arguments or service["command"]), cwd=folder, environment=service["environment"]
        )
        self._cleanup.callback(command.kill)
        return command

    def cli(self, *arguments):
        command = self.start("cli", *arguments, "--json").wait()
        assert command.code == 0, command.stdout + command.stderr
        return command.json

    def is_healthy(self, name):
        service = self._services[name]
        _, program, *arguments = service["healthcheck"]["test"]
        command = [sys.executable if program == "python" else program, *arguments]
        environment = os.environ | service["environment"]
        return subprocess.run(command, env=environment, capture_output=True).returncode == 0

    async def healthy(self, name):
        async with asyncio.timeout(PATIENCE):
            while not self.is_healthy(name):
                await asyncio.sleep(0.3)  # Seldom, since each check starts a process.


async def test_commands_of_the_compose_file_finish_a_run_through_the_sdk(
    services, qdrant, tmp_path
):
    source = """
        async def work(state):
            await remember(state["given"])
            return {"result": [memory.text for memory in await recall("what do they drink?")]}
    """
    skill = write_skill(tmp_path / "tea", source, 'memory = "write"')
    with ExitStack() as cleanup:
        processes = Processes(services, qdrant, tmp_path, cleanup)
        assert not processes.is_healthy("redis") and not processes.is_healthy("worker")
        processes.start_redis()
        running = {"memory": processes.start("memory")}
        await processes.healthy("redis")

        key = processes.cli("keys", "create", "--role", "admin")["key"]
        running |= {name: processes.start(name) for name in ("server", "worker")}
        processes.cli("skills", "publish", skill)
        for name in running:
            await processes.healthy(name)

        url, user = f"http://127.0.0.1:{processes.ports['8123']}", {"x-stepwell-user": "u1"}
        async with get_client(url=url, api_key=key, headers=user) as client:
            output = await client.runs.wait(None, "tea", input={"given": "Drinks green tea"})
        assert output["result"] == ["Drinks green tea"]

        checks = processes.cli("doctor")["checks"]
        assert {check["status"] for check in checks if "redis" in check["name"].lower()} == {"ok"}
        for name in STOPPING:
            running[name].send(signal.SIGTERM)
        await until(lambda: all(command.code is not None for command in running.values()))
        assert running["worker"].code == running["server"].code == 0
