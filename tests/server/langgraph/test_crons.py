from datetime import UTC, datetime, timedelta

import pytest

from stepwell.runtime.schedules import schedules
from tests.support.deployment import until
from tests.support.sdk_skills import ran, refused, skill

YEARLY = "0 0 1 1 *"


@pytest.fixture
async def echo(served):
    return await skill(served, "echo")


async def fire(served, cron):
    """Its next firing, now. Gives the run once it has stopped."""
    due = datetime.fromisoformat(cron["next_run_date"])
    await schedules.fire_due(served.stack.app._tenant, int(due.timestamp() * 1000))
    [schedule] = await served.stack.app.schedules.list()
    assert schedule.last_run, schedule.last_error
    return await served.stack.runs.wait(schedule.last_run)


async def test_a_firing_runs_as_the_owner_with_what_the_assistant_holds_by_then(served, echo):
    sdk = await served.sdk(user="ann")
    name = (await sdk.assistants.create(echo, context={"tone": "dry"}))["assistant_id"]
    cron = await sdk.crons.create(
        name, schedule=YEARLY, timezone="Asia/Tokyo", input={"given": 1}, context={"length": 2}
    )
    assert cron["next_run_date"].endswith("12-31T15:00:00+00:00")
    assert (cron["user_id"], cron["payload"]["context"]) == ("ann", {"length": 2})
    await sdk.assistants.update(name, context={"tone": "warm"})

    run = await fire(served, cron)

    assert (run.user, run.output["result"]["context"]) == ("ann", {"tone": "warm", "length": 2})
    assert (await sdk.threads.get(run.thread))["metadata"]["assistant_id"] == name


async def test_a_threads_cron_runs_on_it_for_its_owner(served, echo):
    await ran(served, "echo", {"given": 1}, thread="t", user="ann")
    admin, bob = await served.sdk("admin"), await served.sdk(user="bob")
    await refused(404, "no thread", bob.crons.create_for_thread("t", echo, schedule=YEARLY))
    pay = await skill(served, "pay")
    await refused(422, "another skill", admin.crons.create_for_thread("t", pay, schedule=YEARLY))

    cron = await admin.crons.create_for_thread("t", echo, schedule=YEARLY, input={"given": 2})

    run = await fire(served, cron)
    assert (run.user, run.output["log"]) == ("ann", [1, 2])


async def test_an_update_changes_only_what_it_names(served, echo):
    crons = (await served.sdk(user="ann")).crons
    options = {"config": {"configurable": {"model": "small"}}, "metadata": {"a": 1}}
    cron = await crons.create(echo, schedule=YEARLY, input={"given": 1}, **options)

    changed = await crons.update(cron["cron_id"], input={"given": 2}, metadata={"b": 2})
    assert changed["metadata"] == {"a": 1, "b": 2}
    assert changed["next_run_date"] == cron["next_run_date"]
    moved = await crons.update(cron["cron_id"], schedule="0 0 2 1 *")
    assert "01-02T00:00" in moved["next_run_date"]
    await refused(422, "does not fit", crons.update(cron["cron_id"], input={"other": 1}))

    output = (await fire(served, moved)).output
    assert (output["log"], output["result"]["model"]) == ([2], "small")


async def test_a_cron_that_is_disabled_or_has_ended_stays_listed_and_does_not_fire(served, echo):
    crons, tenant = (await served.sdk(user="ann")).crons, served.stack.app._tenant
    name = (await crons.create(echo, schedule=YEARLY, enabled=False))["cron_id"]
    await schedules.fire_due(tenant, 2**42)
    assert await served.stack.runs.list() == []
    assert [schedule.next_at for schedule in await served.stack.app.schedules.list()] == [None]

    enabled = await crons.update(name, enabled=True)
    first = datetime.fromisoformat(enabled["next_run_date"])
    await fire(served, await crons.update(name, end_time=first + timedelta(days=1)))
    assert (await crons.search())[0]["next_run_date"] is None
    assert (await crons.update(name, end_time=None))["next_run_date"]


async def test_an_update_during_a_firing_is_not_overwritten_by_it(served, echo, monkeypatch):
    crons = (await served.sdk(user="ann")).crons
    cron = await crons.create(echo, schedule=YEARLY, input={"given": 1})
    submit = schedules.submit

    async def submit_and_update(*arguments, **options):
        monkeypatch.undo()
        await crons.update(cron["cron_id"], input={"given": 2})
        return await submit(*arguments, **options)

    monkeypatch.setattr(schedules, "submit", submit_and_update)
    await schedules.fire_due(served.stack.app._tenant, 2**42)
    await fire(served, cron)

    assert (await crons.search())[0]["payload"]["input"] == {"given": 2}
    assert len(await served.stack.runs.list()) == 1


async def test_search_count_and_delete_reach_only_the_callers_crons(served, echo):
    ann, bob = await served.sdk(user="ann"), await served.sdk(user="bob")
    await ann.threads.create(thread_id="t")
    late = await ann.crons.create_for_thread("t", echo, schedule=YEARLY, metadata={"team": "a"})
    off = await ann.crons.create(await skill(served, "pay"), schedule=YEARLY, enabled=False)
    await served.stack.app.schedules.create(echo, cron=YEARLY, id="own", user="bob")

    async def found(sdk, **query):
        return [cron["cron_id"] for cron in await sdk.crons.search(select=["cron_id"], **query)]

    assert await found(ann, sort_by="next_run_date", sort_order="asc") == [
        late["cron_id"],
        off["cron_id"],
    ]
    assert await found(ann, enabled=False) == [off["cron_id"]]
    for query in ({"thread_id": "t"}, {"metadata": {"team": "a"}}, {"assistant_id": echo}):
        assert (await found(ann, **query), await ann.crons.count(**query)) == ([late["cron_id"]], 1)
    assert await found(bob) == ["own"]
    assert (await bob.crons.update("own", input={"given": 1}))["payload"]["input"] == {"given": 1}
    await refused(404, "no cron", bob.crons.delete(off["cron_id"]))
    await refused(404, "no cron", bob.crons.update(off["cron_id"], enabled=True))
    await ann.crons.delete(off["cron_id"])
    assert await (await served.sdk("admin")).crons.count() == 2


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("not a cron expression", {"schedule": "often"}),
        ("no time zone", {"timezone": "Mars/Olympus"}),
        ("does not fit", {"input": {"other": 1}}),
        ("end_time", {"end_time": datetime.max.replace(tzinfo=UTC)}),
    ],
    ids=["schedule", "zone", "input", "end"],
)
async def test_a_bad_cron_is_refused_and_not_stored(served, echo, words, options):
    crons = (await served.sdk(user="ann")).crons
    await refused(422, words, crons.create(echo, **{"schedule": YEARLY} | options))
    assert await served.stack.keys() == []


async def test_a_firings_thread_is_deleted_after_its_run_only_if_asked(served, echo):
    sdk, stack = await served.sdk(user="ann"), served.stack
    cron = await sdk.crons.create(echo, schedule=YEARLY, on_run_completed="delete")
    run = await fire(served, cron)
    await stack.backend.database.execute("ZADD", stack.app._tenant.keys.key("due"), "XX", 0, run.id)
    await stack.wake_reconcilers()

    async def is_gone():
        return await sdk.threads.count() == 0

    await until(is_gone)
    kept = await fire(served, await sdk.crons.update(cron["cron_id"], on_run_completed="keep"))
    due = await stack.backend.database.execute("ZSCORE", stack.app._tenant.keys.key("due"), kept.id)
    assert due is None
