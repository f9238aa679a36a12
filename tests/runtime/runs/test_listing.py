"""Lists of runs, whose pages are put together from several indexes."""

import random

from stepwell.runtime.runs import reading


async def test_pages_of_any_size_give_each_matching_run_once_and_in_order(stack, monkeypatch):
    rng, tenant = random.Random(1), stack.app._tenant
    skill = await stack.publish("def work(state): return {}")
    runs = []
    for number in range(40):
        run = await stack.runs.submit(skill, thread=rng.choice(["a", "b", None]), delay=600)
        if number < 15:  # As 0.1.0 listed it.
            order = (await reading.read(tenant, run.id)).record.order
            await tenant.execute("ZADD", tenant.keys.key("runs"), order, run.id)
        runs.insert(0, await stack.runs.cancel(run.id) if rng.random() < 0.6 else run)

    for _ in range(60):
        monkeypatch.setattr(reading, "_RUNS_A_PAGE", rng.choice([1, 2, 7, 100]))
        some, skipped = rng.choice(runs), rng.choice([0, rng.randrange(40)])
        fields = {"status": some.status, "thread": some.thread, "id": some.id[:1]}
        wanted = {name: value for name, value in fields.items() if rng.random() < 0.3}
        found = reading.find(tenant, wanted, runs[skipped - 1].id if skipped else None)
        assert [run.id async for run in found] == [
            run.id
            for run in runs[skipped:]
            if all(
                run.id.startswith(value) if name == "id" else getattr(run, name) == value
                for name, value in wanted.items()
            )
        ]


async def test_run_that_0_1_0_left_without_a_status_is_listed_and_deleted(stack):
    run, tenant = await stack.submit("def work(state): return {}", delay=600), stack.app._tenant
    key = tenant.keys.key
    await tenant.execute("RENAME", key("runs", "status", "queued"), key("runs"))
    await tenant.execute("HDEL", key("run", run.id), "status", "updated")
    assert [each.id for each in await stack.runs.list()] == [run.id]
    await stack.threads.delete(run.thread)
    assert await stack.keys() == []


async def test_run_is_listed_first_although_the_clock_went_back(stack):
    skill, tenant = await stack.publish("def work(state): return {}"), stack.app._tenant
    first = await stack.runs.cancel((await stack.runs.submit(skill, delay=600)).id)
    await tenant.execute("ZINCRBY", tenant.keys.key("runs", "status", "cancelled"), 1e10, first.id)
    second = await stack.runs.submit(skill, delay=600)
    assert [run.id for run in await stack.runs.list()] == [second.id, first.id]
