"""The order in which runs go to workers. The test is the worker, so nothing depends on timing."""

import asyncio
import itertools
import json
import random
from dataclasses import dataclass

import pytest

from stepwell import InvalidInputError
from stepwell.runtime.worker.delivery.lease import Holder, Lease, hand_back
from tests.support.deployment import tenant_of, until

STEP = "def step(state): return {}"
HOLDER = Holder("by hand", "nowhere", lease_seconds=600, crash_limit=3)
RESUMED_IN_A_ROW = 9


async def take(*stacks):
    """As a worker with one free slot does, until the queue has no more wake-ups."""
    tenants = {stack.tenant: stack.app._tenant for stack in stacks}
    while wakeups := await stacks[0].backend.queue.receive("default", 1):
        if lease := await Lease.take(tenants[wakeups[0].tenant], wakeups[0], HOLDER):
            return lease
    return None


@dataclass
class Job:
    id: str
    user: str
    priority: int
    limit: int | None
    since: int
    side: str = "new"
    lease: Lease | None = None

    @property
    def rank(self):
        return self.side == "new", -self.priority, self.since


class Model:
    """Lists that are searched in full, where Redis has indexes."""

    def __init__(self):
        self.jobs, self.turns, self.passed = [], {"new": [], "resumed": []}, 0

    def eligible(self):
        found = []
        for job in sorted((job for job in self.jobs if not job.lease), key=lambda job: job.rank):
            ahead = found + [other for other in self.jobs if other.lease]
            share = [other for other in ahead if other.limit and other.user == job.user]
            if not job.limit or len(share) < job.limit:
                found.append(job)
        return found

    def update_turns(self):
        for side, users in self.turns.items():
            waiting = [job.user for job in self.eligible() if job.side == side]
            users[:] = dict.fromkeys([user for user in users if user in waiting] + waiting)
        self.passed *= bool(self.eligible())

    def firsts(self):
        """Each user's next run at the best priority of the side that goes next, in turn."""
        new, resumed = self.turns.values()
        is_new = new and (not resumed or self.passed == RESUMED_IN_A_ROW)
        self.passed = 0 if is_new else self.passed + bool(new)
        side = "new" if is_new else "resumed"
        jobs = [job for job in self.eligible() if job.side == side]
        firsts = [next(job for job in jobs if job.user == user) for user in self.turns[side]]
        return [job for job in firsts if job.priority == jobs[0].priority]


@pytest.mark.parametrize(("seed", "limit"), [(0, None), (1, None), (2, 1), (3, 2)])
async def test_any_history_keeps_to_the_model(own_stack, seed, limit):
    stack, model, chance = await own_stack(), Model(), random.Random(seed)
    skills = {None: await stack.publish(STEP)}
    if limit:
        skills[limit] = await stack.publish(STEP, f"concurrency_per_user = {limit}")

    async def submit(clock):
        user = chance.choice(["ann", "ann", "ann", "b:o b", "é/*"])
        priority, its_limit = chance.choice([0, 0, 0, 5, -100]), chance.choice([None, limit, limit])
        run = await stack.runs.submit(skills[its_limit], user=user, priority=priority)
        model.jobs.append(Job(run.id, user, priority, its_limit, clock))

    async def take_next(clock):
        lease, firsts = await take(stack), {job.id: job for job in model.firsts()}
        # A run that gives way inside its user's share may cost the user their place in the turns.
        assert (lease and lease.run) in (list(firsts)[: None if limit else 1] or [None])
        if lease:
            job = firsts[lease.run]
            job.lease = lease
            model.turns[job.side].remove(job.user)

    async def resume(clock):
        if running := [job for job in model.jobs if job.lease]:
            job = chance.choice(running)
            await asyncio.sleep(0.002)  # Resumed runs are ordered by the millisecond.
            await hand_back(job.lease.tenant, job.lease.fence)
            job.lease, job.side, job.since = None, "resumed", clock

    async def end(clock):
        if model.jobs:
            job = model.jobs.pop(chance.randrange(len(model.jobs)))
            await (job.lease.succeed({}, "[]") if job.lease else stack.runs.cancel(job.id))

    for clock in range(300):
        await chance.choices([submit, take_next, resume, end], [4, 5, 4, 2])[0](clock)
        model.update_turns()
        depth = sum(backlog.depth for backlog in await stack.backend.fleet.backlog())
        assert depth == len(model.eligible())
    while model.jobs:
        await end(0)
    assert not [key for key in await stack.keys() if key.startswith(("line", "share", "holders"))]


async def test_tenants_take_turns_whatever_their_users_and_priorities(own_stack):
    stack = await own_stack()
    skill = await stack.publish(STEP)
    async with tenant_of(stack.cluster) as other:
        for number in range(6):
            await stack.runs.submit(skill, user=f"u{number}", priority=100)
        for _ in range(2):
            await other.runs.submit(skill, priority=-100)
        order = [(await take(stack, other)).tenant.name for _ in range(8)]
    assert order == [stack.tenant, other.tenant] * 2 + [stack.tenant] * 4


async def test_wakeups_that_a_worker_already_has_go_to_whoever_is_next_by_then(own_stack):
    stack = await own_stack()
    skill = await stack.publish(STEP)
    for _ in range(5):
        await stack.runs.submit(skill, user="ann")
    wakeups = await stack.backend.queue.receive("default", 5)
    await stack.runs.submit(skill, user="bob")
    leases = [await Lease.take(stack.app._tenant, wakeup, HOLDER) for wakeup in wakeups]
    assert [lease.record.user for lease in leases] == ["ann", "bob", "ann", "ann", "ann"]


async def test_run_that_keeps_waking_leaves_every_tenth_turn_to_new_runs(own_stack):
    stack = await own_stack()
    restless = await stack.submit(STEP, user="ann")
    for _ in range(2):
        await stack.runs.submit(restless.skill, user="bob")
    users = []
    for _ in range(21):
        users.append((lease := await take(stack)).record.user)
        if lease.run == restless.id:
            await hand_back(lease.tenant, lease.fence)
    assert users == ["ann", *2 * (["ann"] * RESUMED_IN_A_ROW + ["bob"])]


async def test_priority_does_not_reorder_a_thread(own_stack):
    stack = await own_stack()
    skill = await stack.publish(STEP)
    for run in [await stack.runs.submit(skill, thread="t", priority=n) for n in range(3)]:
        lease = await take(stack)
        assert (lease.run, await take(stack)) == (run.id, None)
        await lease.succeed({}, "[]")


async def test_user_at_their_limit_has_no_wakeups_and_leaves_no_name_once_erased(
    own_stack, memory_url
):
    stack = await own_stack(memory_url=memory_url)
    limited, free = await stack.publish(STEP, "concurrency_per_user = 1"), await stack.publish(STEP)
    for _ in range(5):
        await stack.runs.submit(limited, user="zelda")
    lease = await take(stack)
    assert await stack.backend.queue.receive("default", 5) == []
    await hand_back(lease.tenant, lease.fence)
    await stack.runs.submit(free, user="zelda")

    await stack.app.erase(user="zelda")

    assert await stack.keys() == []
    counts = stack.backend.fleet.keys.key("queue", "default", "counts")
    assert "zelda" not in str(await stack.backend.database.execute("HGETALL", counts))


@pytest.mark.parametrize("priority", [101, -101, 1.5, "5", True, None])
async def test_priority_that_is_no_small_whole_number_is_refused(stack, priority):
    with pytest.raises(InvalidInputError, match="from -100 to 100"):
        await stack.runs.submit("any", priority=priority)


async def test_real_worker_is_fair_at_a_skills_slots_and_takes_up_what_0_1_0_left(own_stack):
    stack = await own_stack()
    source = "async def work(state): await gate(), mark(state['given'])"
    skill = await stack.publish(source, "concurrency = 1")
    runs = [await stack.runs.submit(skill, {"given": "ann"}, user="ann") for _ in range(6)]
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    old_queue = stack.backend.fleet.keys.key("queue", "default")
    await execute("DEL", *map(bytes.decode, await execute("KEYS", f"{keys.base}line*")))
    await execute("DEL", f"{old_queue}:turns", f"{old_queue}:counts")
    await execute("RENAME", keys.key("backlog"), keys.key("ready"))
    for run in runs:
        await execute("HDEL", keys.key("run", run.id), "line", "listed")
        await execute("ZADD", old_queue, 1, json.dumps([stack.tenant, run.id, "default", skill]))
    assert (await stack.backend.fleet.backlog())[0].depth == 6

    stack.worker()
    await stack.marked("gate")
    async with tenant_of(stack.cluster) as other:
        runs.append(await stack.runs.submit(skill, {"given": "bob"}, user="bob"))
        theirs = await other.runs.submit(skill, {"given": "other"})
        waiting = stack.backend.fleet.keys.key("slots", skill, "turns")

        async def all_wait_for_the_slot():
            in_queue = await execute("EXISTS", keys.key("line", "default"))
            return not in_queue and await execute("ZCARD", waiting) == 2

        await until(all_wait_for_the_slot)
        stack.open()
        await other.marked("gate")
        assert stack.marks.count("ann") <= 2
        other.open()
        assert (await other.wait(theirs)).status == "succeeded"
    for run in runs:
        await stack.wait(run)
    assert [mark for mark in stack.marks if mark != "gate"].index("bob") == 2
    assert [await execute("EXISTS", key) for key in (old_queue, keys.key("ready"))] == [0, 0]


async def test_run_that_has_begun_passes_its_users_backlog_with_its_child(own_stack):
    stack = await own_stack()
    stack.worker("--concurrency", "1")
    child = await stack.publish("def work(state): mark('child')")
    source = f"""
        def first(state): ask("?"), mark("answered")
        async def second(state): await call_skill({child!r}, {{}}), mark("returned")
    """
    asking = await stack.run(source, user="ann", priority=3)
    filler = await stack.publish("async def work(state): await gate(), mark('filler')")
    backlog = [await stack.runs.submit(filler, user="ann", priority=3) for _ in range(4)]
    await stack.marked("gate")
    await stack.runs.resume(asking.id, True)
    stack.open()
    for run in (asking, *backlog):
        assert (await stack.wait(run)).status == "succeeded"
    order = (mark for mark, _ in itertools.groupby(it for it in stack.marks if it != "gate"))
    assert list(order) == ["filler", "answered", "child", "returned", "filler"]
    assert [run.priority for run in await stack.runs.list(parent=asking.id)] == [3]


async def test_run_of_0_1_0_is_closed_to_its_workers_once_it_is_taken(own_stack):
    stack = await own_stack()
    run, tenant = await stack.submit(STEP), stack.app._tenant
    key = tenant.keys.key("run", run.id)
    await tenant.execute("HSET", key, "format", 1)
    assert (await take(stack)).record.first_format == 1
    assert await tenant.execute("HGET", key, "format") == b"2"


async def test_place_in_line_of_a_run_that_0_1_0_has_taken_does_not_shorten_its_lease(own_stack):
    stack = await own_stack()
    run, tenant = await stack.submit(STEP), stack.app._tenant
    await tenant.execute("HSET", tenant.keys.key("run", run.id), "holder", "an older worker")
    await tenant.execute("ZADD", tenant.keys.key("due"), 2**50, run.id)
    assert await take(stack) is None
    assert float(await tenant.execute("ZSCORE", tenant.keys.key("due"), run.id)) == 2**50
