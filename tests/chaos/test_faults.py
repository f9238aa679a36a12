"""The fault driver in short, and proof that its checks can fail."""

import signal
from dataclasses import replace
from functools import partial

import pytest

from tests.chaos import launchers, signals
from tests.chaos.crashes import crash_after, deployed, finish, skip_to_takeover
from tests.chaos.driver import drive
from tests.chaos.launchers import Point
from tests.chaos.ledger import note
from tests.chaos.workload import Job
from tests.support.deployment import until
from tests.support.processes import is_stopped


async def test_promises_hold_under_every_kind_of_fault(tmp_path):
    # On a busy machine the memory service is slow to restart, and a step sits through many kills.
    report = await drive(tmp_path, runs=30, faults=11, seed=1, share=0.4, max_deliveries=100)
    assert not report.violations, str(report)


async def test_effect_is_seen_to_run_twice_without_the_journal(redis_server, tmp_path):
    async with deployed(tmp_path, redis_server) as workload:
        workload.stack.worker(prepare=partial(launchers.watched, "journal"))
        await workload.submit(Job("job", "thread", ("ask",)))
        assert "no plain effect or tool runs twice" in await finish(workload)


async def test_signal_is_seen_to_be_taken_twice_if_taking_leaves_it_kept(redis_server, tmp_path):
    async with deployed(tmp_path, redis_server) as workload:
        workload.stack.worker(prepare=partial(launchers.watched, "signal"))
        await workload.submit(Job("job", "thread", ("signal",)))
        violations = await finish(workload)
        assert "'yes to job/first-instalment' reached job 2 times" in violations[signals.PROMISE]


@pytest.mark.parametrize(
    ("line", "promise"),
    [
        (("acted", "job/tool-refund"), "no plain effect or tool runs twice"),
        (("received", "job/reply-0"), "a model is not asked again for a reply that it has given"),
    ],
)
async def test_agent_is_seen_to_repeat_a_call_without_the_journal(
    redis_server, tmp_path, line, promise
):
    async with deployed(tmp_path, redis_server) as workload:
        job = Job("job", "thread", ("agent",))
        violations = await crash_after(workload, job, line, without="journal")
        assert set(violations) == {promise, "every run ends with the right output"}


async def test_transfer_is_seen_to_repeat_if_a_lost_reply_counts_as_a_refusal(
    redis_server, tmp_path
):
    async with deployed(tmp_path, redis_server) as workload:
        workload.stack.worker(prepare=launchers.taking_losses_for_refusals)
        await workload.submit(Job("job", "thread", ("lose",)))
        violations = await finish(workload)
        assert violations["no plain effect or tool runs twice"] == ["job/deposit ran 2 times"]


@pytest.mark.parametrize(("without", "lands"), [(None, False), ("epoch", True)])
async def test_zombies_checkpoint_lands_only_without_the_epoch_check(
    redis_server, tmp_path, without, lands
):
    async with deployed(tmp_path, redis_server) as workload:
        stack, point = workload.stack, Point("before", "put_checkpoint", 3)
        zombie = stack.worker(prepare=partial(launchers.dying, point, signal.SIGSTOP, without))
        await workload.submit(Job("job", "thread", ()))
        await until(lambda: is_stopped(zombie.pid))
        await skip_to_takeover(stack)
        stack.worker(prepare=launchers.watched)
        assert await finish(workload) == {}
        zombie.send(signal.SIGCONT)
        await until(lambda: not workload.ledger.deliveries_in_flight())
        assert ("no fenced write lands" in await finish(workload)) == lands


async def test_other_checks_notice_a_story_that_differs_from_the_ledger(
    redis_server, memory_url, tmp_path, monkeypatch
):
    async with deployed(tmp_path, redis_server, memory_url=memory_url) as workload:
        workload.stack.worker(prepare=launchers.watched)
        for name in ("first", "second"):
            await workload.submit(Job(name, "thread", ("remember",)))
        assert await finish(workload) == {}

        await workload.stack.app.memory.remember("Order first was charged twice", user="thread")
        monkeypatch.setenv("PROBE_FOLDER", str(tmp_path))
        note("keyed", "first/reserve", "another key")
        note("acted", "first/tool-refund", "receipt")
        workload.doubts["id"] = {"new_arguments": {}, "message": "It has other arguments."}
        swapped = reversed(workload.jobs.items())
        workload.jobs = {id: replace(job, steps=(*job.steps, "child")) for id, job in swapped}
        assert set(await finish(workload)) == {
            "every run ends with the right output",
            "each run and each child is made once",
            "a guarded tool runs only once it is approved",
            "only a call that was cut off or lost is asked about",
            "an idempotent effect has one key of its own",
            "a thread's runs go in order",
            "each memory is written once",
        }
