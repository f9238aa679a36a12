import asyncio
import gzip
import os
import shutil
import signal
import time

import pytest

import stepwell
from stepwell import UnavailableError
from stepwell.client.backup import back_up
from stepwell.client.erasure import counts_of
from stepwell.config.settings import Settings
from stepwell.embedded import locks, sparse
from stepwell.embedded.control import shut_down_all
from stepwell.embedded.purges import PurgeRequests
from stepwell.runtime.schedules import schedules
from tests.support.commands import Command
from tests.support.deployment import tenant_of, until
from tests.support.files import files_holding
from tests.support.programs import free_port

SKILL = """
async def work(state, runtime):
    await remember("Likes tea", key="drink")
    await runtime.store.aput(("notes",), "k", {"v": 1})
    await retrieve("docs", "zebra quantum saxophone")
    if state["given"] == "ask": ask("?")
    if state["given"] == "run":
        await gate()
        await remember("Written after the erasure")
"""


async def test_erasing_one_user_stops_their_runs_and_leaves_the_other_everything(stack):
    app = stack.app
    await app.knowledge.ingest([{"id": "a", "text": "Refunds take five days."}], "docs")
    skill = await stack.publish(SKILL, 'memory = "write"\nknowledge = ["docs"]')

    async def populate(user):
        await app.memory.remember("Likes milk", user=user, key="drink")
        await app.schedules.create(skill, cron="0 0 1 1 *", user=user)
        for given in ("end", "ask"):
            await stack.wait(await app.runs.submit(skill, {"given": given}, user=user))

    async def holdings():
        return await stack.keys(), await app.runs.list(), await app.schedules.list()

    await populate("u2")
    before, memories = await holdings(), await app.memory.history(user="u2")
    await populate("u1")
    await app.runs.submit(skill, {"given": "run"}, user="u1", idempotency_key="k")
    await stack.marked("gate")
    async with tenant_of(stack.cluster) as other:
        await other.app.memory.remember("Likes tea", user="u1")
        erased = await app.erase(user="u1")
        assert len(await other.app.memory.list(user="u1")) == 1
    stack.open()

    assert (erased.runs, erased.stopped_runs, erased.threads, erased.schedules) == (3, 2, 3, 1)
    assert erased.store_items == 1
    assert min(erased.memories, erased.queries, erased.checkpoints, erased.events) > 0
    assert (await holdings(), await app.memory.history(user="u2")) == (before, memories)
    assert set(counts_of(await app.erase(user="u1")).values()) == {0}


async def test_user_whose_id_is_too_long_for_a_run_can_be_erased(stack):
    await stack.app.memory.remember("Likes tea", user="u" * 1024)
    assert (await stack.app.erase(user="u" * 1024)).memories == 1


async def test_erasing_a_name_that_is_nearly_right_says_that_nothing_is_held(stack):
    await stack.app.memory.remember("Likes tea", user="ada")
    for name in ("ada ", "Ada"):
        erased = await stack.app.erase(user=name)
        assert not erased.found and f"Nothing is held under the name {name!r}" in erased.summary
    shown = (await stack.cli("erase", "--user", "Ada")).stdout
    assert shown.startswith("Nothing is held") and "deleted  " not in shown

    shown = (await stack.cli("erase", "--user", "ada")).stdout
    assert shown.startswith("Erased 'ada'")
    assert "outside Redis" in shown and "BGREWRITEAOF" in shown and "embedded Qdrant" in shown


async def test_an_erase_that_fails_midway_says_what_went_and_what_remains(stack):
    await stack.run("async def work(state): await remember('Tea')", 'memory = "write"', user="ada")
    away = {"memory_url": f"http://127.0.0.1:{free_port()}", "outage_seconds": 0}
    async with stepwell.connect(**stack.cluster.settings | away, tenant=stack.tenant) as app:
        with pytest.raises(UnavailableError) as failure:
            await app.erase(user="ada")
    went, remains = str(failure.value).split("What may remain")
    assert "runs 1" in went and remains.startswith(": their memories, store items and logged")
    assert "cannot be reached" in remains
    erased = await stack.app.erase(user="ada")
    assert (erased.runs, erased.memories) == (0, 1)


async def test_a_run_that_begins_during_an_erase_is_erased_with_what_it_recalled(
    stack, monkeypatch
):
    source = "async def work(state): await remember('Again: ' + (await recall('tea'))[0].text)"
    await stack.app.memory.remember("Likes tea", user="ada")
    erase_memory = stack.backend.memory.erase

    async def overtaken(*arguments):
        monkeypatch.undo()
        await stack.run(source, 'memory = "write"', user="ada")
        return await erase_memory(*arguments)

    monkeypatch.setattr(stack.backend.memory, "erase", overtaken)
    erased = await stack.app.erase(user="ada")
    assert (erased.runs, erased.memories, await stack.runs.list()) == (1, 2, [])


async def test_a_schedule_that_was_firing_during_an_erase_submits_no_run(
    own_stack, memory_url, monkeypatch
):
    stack = await own_stack(memory_url=memory_url)
    skill = await stack.publish("def work(state): pass")
    await stack.app.schedules.create(skill, {"given": "Tea"}, cron="0 0 1 1 *", user="ada")
    submit = schedules.submit

    async def overtaken(*arguments, **options):
        assert (await stack.app.erase(user="ada")).schedules == 1
        return await submit(*arguments, **options)

    monkeypatch.setattr(schedules, "submit", overtaken)
    await schedules.fire_due(stack.app._tenant, int(time.time() + 400 * 86_400) * 1000)
    assert await stack.runs.list() == await stack.app.schedules.list() == []


async def test_erased_bytes_leave_the_embedded_stores_unasked_at_a_stop_and_after_a_crash(tmp_path):
    home, word = tmp_path / "home", "k7Qw2xZp9Lr4"

    def is_pending():
        return [store for store in ("redis", "memory") if PurgeRequests(home / store).pending()]

    async def write_and_erase():
        async with stepwell.connect(home=home) as app:
            await app.memory.remember(f"Likes {word}", user="ada")
            await app.schedules.create(
                "assistant", {"messages": [word]}, cron="0 0 1 1 *", user="ada"
            )
            assert {path.parts[0] for path in files_holding(home, word)} == {"redis", "memory"}
            return await app.erase(user="ada")

    def crash():
        for group in home.glob("services/*.group"):
            os.killpg(int(group.read_text()), signal.SIGKILL)
            locks.acquire(group.with_suffix(".keeper")).close()

    try:
        (home / "replaced-20260101T000000Z").mkdir(parents=True)
        erased = await write_and_erase()
        assert "embedded Redis and Qdrant" in erased.remains[0]
        assert [line.split()[1] for line in erased.to_do] == ["replaced-20260101T000000Z/"]
        await until(lambda: not is_pending(), "the purges")
        assert not files_holding(home, word)

        await write_and_erase()
        shut_down_all(home)
        assert not files_holding(home, word)

        await write_and_erase()
        crash()
        assert "memory" in is_pending()
        shutil.copytree(home / "memory", tmp_path / "crashed/memory", copy_function=sparse.copy)
        down = Command("down", cwd=tmp_path, environment={"STEPWELL_HOME": str(home)})
        assert (await asyncio.to_thread(down.wait)).code == 0, down.stderr
        assert not files_holding(home, word)
        backup = await asyncio.to_thread(
            back_up, Settings(home=tmp_path / "crashed"), tmp_path / "backup"
        )
        assert word.encode() not in gzip.decompress(backup.file.read_bytes())
    finally:
        shut_down_all(home)
        shut_down_all(tmp_path / "crashed")
