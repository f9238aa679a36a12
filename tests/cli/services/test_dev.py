"""`stepwell dev`, in a folder whose files change under it."""

import asyncio
import json
import re
import shutil
import signal
from contextlib import aclosing

import httpx
import pytest

import stepwell
from stepwell.embedded.control import shut_down_all
from stepwell.skills.reading.watching import changes
from tests.support.commands import Command
from tests.support.deployment import PATIENCE, ROOT, Cluster, skill_source, until, write_skill
from tests.support.server import start_server


def giving(result):
    return f"def work(state): return {{'result': {result!r}}}"


class Dev:
    def __init__(self, folder, environment):
        self._folder, self._read = folder, 0
        environment = {"PYTHONPATH": str(ROOT), **environment}
        self.command = Command("dev", "--port", 0, cwd=folder, environment=environment)

    async def says(self, pattern):
        """Waits for it, in what has been printed since the last match."""

        def search():
            assert self.command.code is None, self.command.stderr
            return re.compile(pattern).search(self.command.stdout, self._read)

        found = await until(search, pattern)
        self._read = found.end()
        return found

    async def result_of(self, skill):
        async with stepwell.connect(home=self._folder / ".stepwell") as app:
            run = await app.runs.wait((await app.runs.submit(skill)).id, PATIENCE)
        return run.error or run.output["result"]

    async def interrupt(self):
        self.command.send(signal.SIGINT)
        await asyncio.to_thread(self.command.wait)
        assert self.command.code == 0 and "Traceback" not in self.command.stderr


@pytest.fixture
def start_dev(tmp_path):
    started = []

    def start(**environment):
        started.append(Dev(tmp_path, environment))
        return started[-1]

    yield start
    for dev in started:
        dev.command.kill()
    shut_down_all(tmp_path / ".stepwell")


async def status_of(url):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=PATIENCE) as client:
        return (await client.get(url, follow_redirects=True)).status_code


async def test_each_save_is_published_and_a_broken_one_keeps_the_last_good(start_dev, tmp_path):
    dev = start_dev()
    api, console = (await dev.says(r"API +(\S+)\nConsole +(\S+)\nThere is no \./skills")).groups()
    assert await status_of(f"{api}/readyz") == await status_of(console) == 200

    folder = write_skill(tmp_path / "skills/greet", giving("one"))
    first = (await dev.says(r"greet (\w+) is live"))[1]
    assert await dev.result_of("greet") == "one"

    (folder / "graph.py").write_text("def broken(:\n")
    await dev.says(f"greet is refused, and {first} stays live")
    await until(lambda: "graph.py, line 1" in dev.command.stderr)
    assert await dev.result_of("greet") == "one"

    # As an editor saves: beside its own files, and by renaming.
    for name in (".graph.py.swp", "graph.py~", "#graph.py#", "graph.py___jb_tmp___"):
        (folder / name).write_text(skill_source(giving("one")))
    (folder / "graph.py___jb_tmp___").replace(folder / "graph.py")
    await dev.says(f"greet {first} is live")

    shutil.rmtree(folder)
    await dev.says("greet is gone from disk")
    write_skill(folder, giving("two"))
    await dev.says(r"greet \w+ is live")
    assert await dev.result_of("greet") == "two"
    await dev.interrupt()


async def test_project_runs_its_new_code_at_the_same_address(start_dev, tmp_path):
    (tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"agent": "./agent.py:graph"}}))
    source = "import words\ndef work(state): return {'result': words.WORD}"
    (tmp_path / "agent.py").write_text(skill_source(source))
    (tmp_path / "words.py").write_text("WORD = 'one'")
    dev = start_dev()
    api = (await dev.says(r"API +(\S+)"))[1]

    (tmp_path / "words.py").write_text("WORD = 'the second'")
    await dev.says("Restarting")
    assert await dev.result_of("agent") == "the second"
    assert await status_of(f"{api}/readyz") == 200
    await dev.interrupt()


async def test_on_a_redis_url_it_publishes_nothing_and_serves_every_queue(
    start_dev, tmp_path, settings
):
    write_skill(tmp_path / "skills/greet", giving("one"))
    dev = start_dev(**settings.as_environment())
    await dev.says("only `stepwell skills publish` publishes")
    given = settings.model_dump(include={"redis_url", "prefix", "tenant"})
    async with stepwell.connect(**given) as app:
        assert await app.skills.list() == []

        await app.skills.publish(tmp_path / "skills")
        await app.runs.wait((await app.runs.submit("greet")).id, timeout=PATIENCE)

        # The run's version is no longer live, so only the run itself names its queue.
        manifest = tmp_path / "skills/greet/skill.toml"
        manifest.write_text('queue = "slow"')
        [slow] = await app.skills.publish(tmp_path / "skills")
        manifest.unlink()
        await app.skills.publish(tmp_path / "skills")
        run = await app.runs.submit("greet", version=slow.digest)
        await dev.says("Restarting, to serve the queue slow")
        assert (await app.runs.wait(run.id, timeout=PATIENCE)).status == "succeeded"
    await dev.interrupt()
    assert list(tmp_path.rglob("stepwell-skills-*")) == []


async def test_folder_that_is_replaced_or_linked_is_watched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_skill(tmp_path / "skills/greet", giving("one"))
    outside = write_skill(tmp_path / "outside", giving("one"))
    (tmp_path / "skills/linked").symlink_to(outside)
    (folder / "loop").symlink_to(tmp_path / "skills")
    async with aclosing(changes(tmp_path / ".stepwell")) as saves, asyncio.timeout(PATIENCE):
        await anext(saves)
        shutil.rmtree(folder)
        write_skill(folder, giving("two"))
        await anext(saves)
        for each in (folder, outside):
            (each / "notes.md").write_text("more")
            await anext(saves)


async def test_serve_on_the_embedded_store_says_how_to_get_a_worker(tmp_path):
    cluster = Cluster(tmp_path / "home")
    cluster.folder.mkdir()
    try:
        server = start_server(cluster)
        await until(lambda: "`stepwell worker`, or use `stepwell dev`" in server.stderr)
    finally:
        cluster.close()
        shut_down_all(cluster.folder)
