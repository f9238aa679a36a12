"""Cron schedules."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from stepwell import InvalidInputError, NotFoundError
from stepwell.runtime.schedules import schedules
from stepwell.runtime.schedules.schedules import Timetable
from tests.support.deployment import until

YEARLY = "0 0 1 1 *"


async def make_due(stack, schedule, ago=timedelta(days=400)):
    due = int((datetime.now(UTC) - ago).timestamp() * 1000)
    key = stack.app._tenant.keys.key("schedules", "due")
    await stack.backend.database.execute("ZADD", key, due, schedule.id)
    await stack.wake_reconcilers()


async def test_each_firing_submits_one_run_however_many_workers_there_are(own_stack):
    stack = await own_stack()
    for _ in range(3):
        stack.worker()
    skill = await stack.publish("def work(state): mark(state['given'])")
    created = await stack.app.schedules.create(skill, {"given": "tick"}, cron="* * * * * *")
    await stack.marked("tick", 3)
    (last,) = await stack.app.schedules.list()
    await stack.app.schedules.delete(created.id)
    firings = (last.next_at - created.next_at).total_seconds()
    runs = [run for run in await stack.runs.list() if run.created_at < last.next_at]
    assert 2 <= len(runs) <= firings


async def test_missed_firings_are_made_up_for_by_one(stack):
    skill = await stack.publish("def work(state): pass")
    schedule = await stack.app.schedules.create(skill, cron=YEARLY, user="u1")
    await make_due(stack, schedule, timedelta(days=4000))

    async def fired():
        return (await stack.app.schedules.list())[0].last_run

    run_id = await until(fired)
    assert [(run.id, run.user) for run in await stack.runs.list()] == [(run_id, "u1")]
    assert (await stack.app.schedules.list())[0].next_at == schedule.next_at


async def test_firing_that_is_refused_says_why_and_the_schedule_goes_on(stack):
    skill = await stack.publish("def work(state): pass")
    schedule = await stack.app.schedules.create(skill, cron=YEARLY)
    await stack.app.skills.retire(skill)
    await make_due(stack, schedule)

    async def error():
        return (await stack.app.schedules.list())[0].last_error

    assert "retired" in await until(error)


async def test_restore_skips_the_firings_that_look_missed(own_stack):
    stack = await own_stack()
    schedule = await stack.app.schedules.create(
        await stack.publish("def a(state): pass"), cron=YEARLY
    )
    await make_due(stack, schedule)
    await schedules.skip_missed(stack.app._tenant.partition)
    assert await stack.app.schedules.list() == [schedule]


def firings(cron, start, count):
    times = [int(datetime.fromisoformat(start).timestamp() * 1000)]
    for _ in range(count):
        times.append(Timetable(cron, "Europe/Berlin").next_after(times[-1]))
    return [datetime.fromtimestamp(at / 1000, UTC) for at in times[1:]]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (
            "2027-03-27T00:00Z",
            ["27 01:30", "28 01:00", "29 00:30"],
        ),  # 02:30 is skipped on the 28th.
        (
            "2027-10-30T00:00Z",
            ["30 00:30", "31 00:30", "01 01:30"],
        ),  # 02:30 comes twice on the 31st.
        ("2027-10-31T01:10Z", ["01 01:30", "02 01:30", "03 01:30"]),
    ],
)
def test_daily_schedule_fires_once_on_the_days_that_the_clocks_change(start, expected):
    assert [f"{at:%d %H:%M}" for at in firings("30 2 * * *", start, 3)] == expected


def test_hourly_schedule_keeps_its_pace_when_the_clocks_change():
    times = firings("0 * * * *", "2027-10-30T22:30Z", 6)
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(hours=1)}


async def test_schedule_with_the_same_id_is_replaced_and_can_be_deleted(stack):
    skill = await stack.publish("def work(state): pass")
    await stack.app.schedules.create(skill, cron=YEARLY, id="a:b")
    second = await stack.app.schedules.create(skill.upper(), cron="0 0 2 1 *", id="a:b")
    assert second.skill == skill
    assert await stack.app.schedules.list() == [second]
    await stack.app.schedules.delete("a:b")
    assert await stack.keys() == []
    with pytest.raises(NotFoundError):
        await stack.app.schedules.delete("a:b")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "daily"}, "not a cron expression"),
        ({"cron": "0 0 31 2 *"}, "not a cron expression|never fires"),
        ({"cron": YEARLY, "timezone": "../Mars"}, "no time zone"),
        ({"cron": YEARLY, "input": {"log": 1}}, "does not fit"),
    ],
)
async def test_bad_schedule_is_refused_when_it_is_created(stack, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await stack.app.schedules.create(await stack.publish("def work(state): pass"), **options)
