"""What an archived run and its thread keep in Redis is little, and enough."""

import asyncio
from contextlib import aclosing

import pytest

from stepwell.runtime.langgraph_api.segments.segments import Segments
from stepwell.runtime.runs import reading
from stepwell.runtime.worker import reconciler
from tests.runtime.runs.test_idle_threads import DAY
from tests.support.archive import archive

WORKS = "def work(state): return {'result': 7}"
FAILS = "def work(state): raise ValueError('no luck')"


async def expire_all(stack):
    """As a worker with no retention would, one run at a time and only while it is told to."""
    tenant = stack.app._tenant
    await asyncio.sleep(0.002)  # What ended in this millisecond is not yet old.
    while True:
        now, _, expiry, *_ = await reconciler._peek(tenant.partition, 0, None)
        if expiry is None or expiry > now:
            return
        await reconciler._reconcile(tenant, 0, 5, b"", 0, 1, None)


async def test_archived_run_keeps_two_records_and_five_index_entries(stack):
    run = await stack.run(WORKS)
    await archive(stack)
    assert await stack.keys() == [
        f"run:{run.id}",
        f"runs:skill:{run.skill}",
        "runs:status:succeeded",
        f"thread:{run.id}",
        "threads",
        "threads:updated",
        "threads:user:",
    ]
    tenant = stack.app._tenant
    fields = await tenant.execute("HKEYS", tenant.keys.key("run", run.id))
    assert b" ".join(sorted(fields)) == (
        b"archive away created epoch format order seconds skill status taken updated version"
    )


@pytest.mark.parametrize("thread", [None, "t"])
async def test_record_reads_the_same_without_its_usual_fields(stack, thread):
    run = await stack.run(FAILS, thread=thread)
    for _ in range(2):
        before = (await reading.read(stack.app._tenant, run.id)).record
        await archive(stack)
        after = (await reading.read(stack.app._tenant, run.id)).record
        fields = type(before).model_fields.keys() - {"archive", "away", "woken"}
        assert after.model_dump(include=fields) == before.model_dump(include=fields)
        await stack.wait(await stack.runs.retry(run.id))


async def test_thread_still_has_its_only_run_and_takes_another(stack):
    skill, segments = await stack.publish(WORKS), Segments(stack.app._tenant)
    ids = []
    for _ in range(2):
        ids.append((await stack.wait(await stack.runs.submit(skill, thread="t"))).id)
        await archive(stack)
        assert ("thread:t:runs" in await stack.keys()) == (len(ids) > 1)
        assert [run.id for run in await stack.runs.list(thread="t")] == ids[::-1]
        assert await stack.runs.list(thread="t", before=ids[0]) == []
        assert await stack.runs.list(thread="t", status="failed") == []
        assert [segment.id async for segment in segments.newest_first("t")] == ids[::-1]
        async with aclosing(segments.follow("t", 0, 0)) as following:
            assert [(await anext(following)).id for _ in ids] == ids


async def test_erase_finds_a_threads_only_run(stack):
    await stack.run(WORKS, user="ada")
    await archive(stack)
    assert (await stack.app.erase(user="ada")).runs == 1
    assert await stack.keys() == ["blobs:due"]


async def test_archived_runs_of_every_status_expire(stack):
    works = await stack.publish(WORKS)
    _, read = [await stack.wait(await stack.runs.submit(works)) for _ in range(2)]
    await stack.run(FAILS)
    await stack.runs.cancel((await stack.runs.submit(works, delay=600)).id)
    await archive(stack)
    assert "ended" not in await stack.keys()
    await stack.runs.trace(read.id)

    await expire_all(stack)
    assert await stack.keys() == ["blobs:due"]


async def test_archived_run_is_kept_from_its_end_and_not_from_its_submission(stack):
    run, tenant = await stack.run(WORKS), stack.app._tenant
    await archive(stack)
    key = tenant.keys.key("run", run.id)
    ended = await tenant.execute("HINCRBY", key, "updated", DAY)
    await expire_all(stack)
    assert (await stack.runs.get(run.id)).status == "succeeded"

    # The cursor has passed it, so it needs its entry if it is archived again.
    await stack.runs.trace(run.id)
    await tenant.execute("HINCRBY", key, "updated", -DAY)
    await archive(stack)
    assert (await reading.read(tenant, run.id)).record.away
    assert await tenant.execute("ZSCORE", tenant.keys.key("ended"), run.id) == ended


async def test_run_expires_in_time_although_the_clock_was_once_ahead(stack):
    early, tenant = await stack.run(WORKS), stack.app._tenant
    index = tenant.keys.key("runs", "status", "succeeded")
    await tenant.execute("ZINCRBY", index, 365 * DAY * 1000, early.id)
    await stack.run(WORKS)  # Its order, like that of every run for a year, follows the first's.
    await stack.threads.delete(early.thread)
    await archive(stack)

    await expire_all(stack)
    assert await stack.runs.list() == []
