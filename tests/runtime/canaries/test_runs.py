"""Canaries with real workers: who gets which side, what counts, and the withdrawal."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from uuid import uuid4

import pytest

from stepwell import ConflictError
from stepwell.runtime.canaries.evidence import evidence_against
from stepwell.runtime.runs import submission
from tests.support.brokers import RedisTopic, consume
from tests.support.deployment import tenant_of, until, write_skill
from tests.support.redis_server import RedisServer


def answering(word, fails_below=0):
    """It fails if it is given a number below that one."""
    return f"""
    def reply(state):
        if state.get("given") == "ask":
            ask("Go on?")
        elif state.get("given", 100) < {fails_below}:
            raise ValueError
        return {{"result": {word!r}}}
    """


@pytest.fixture
async def name(stack):
    """A skill whose live version answers 'old', and fails for numbers below 5."""
    name = await stack.publish(answering("old", 5))
    yield name
    with suppress(ConflictError):
        await stack.app.skills.withdraw(name)


async def ran(stack, name, input=None, **options):
    return await stack.wait(await stack.runs.submit(name, input, **options))


async def words(stack, name, threads):
    runs = await asyncio.gather(*(ran(stack, name, thread=thread) for thread in threads))
    return [run.output["result"] for run in runs]


async def test_canary_takes_its_share_of_new_threads_and_each_stays_on_its_side(stack, name):
    earlier, threads = ["a", "b", "c"], [f"t{n}" for n in range(40)]
    await words(stack, name, earlier)
    await stack.publish(answering("new"), name=name, canary=50)
    sides = await words(stack, name, threads)
    assert 5 <= sides.count("new") <= 35

    for percent, word in ((100, "new"), (1e-9, "old")):
        await stack.app.skills.share(name, percent)
        again = await words(stack, name, [*threads, *earlier, word, None])
        assert again == [*sides, "old", "old", "old", word, word]
    await stack.app.skills.promote(name)
    assert set(await words(stack, name, threads[:8] + earlier)) == {"new"}


async def test_first_runs_that_race_a_change_of_share_get_one_side(stack, name, monkeypatch):
    await stack.publish(answering("new"), name=name, canary=100)
    side_for = submission.side_for

    async def overtaken(*arguments, **options):
        side = await side_for(*arguments, **options)
        monkeypatch.undo()
        await stack.app.skills.share(name, 1e-9)
        assert await words(stack, name, ["t"]) == ["old"]
        return side

    monkeypatch.setattr(submission, "side_for", overtaken)
    assert await words(stack, name, ["t"]) == ["old"]


async def test_thread_that_asks_for_the_canary_stays_there_and_does_not_count(stack, name):
    await stack.publish(answering("new"), name=name, canary=1e-9)
    report = await stack.app.skills.canary(name)
    first = await ran(stack, name, thread="t", version=report.canary.digest)
    fork = await stack.wait(await stack.runs.fork(first.id))
    await ran(stack, name, thread="t", version=report.live.digest)
    assert await words(stack, name, ["t", fork.thread]) == ["new", "new"]
    assert await stack.app.skills.canary(name) == report


async def test_new_thread_whose_input_the_canary_refuses_goes_to_the_live_version(stack, name):
    source = "class State(TypedDict):\n    order: str\ndef reply(state): return {}"
    await stack.publish(source, name=name, canary=100)
    assert (await ran(stack, name, {"given": 50})).output["result"] == "old"


@pytest.fixture
def broker(tmp_path):
    """A Redis of its own, since the deployment's may be a Cluster."""
    (folder := tmp_path / "broker").mkdir()
    with RedisServer(folder) as server:
        yield server


async def test_api_schedules_brokers_and_children_get_the_canary(served, stack, name, broker):
    await stack.publish(answering("new"), name=name, canary=100)
    sdk = await served.sdk()
    thread = (await sdk.threads.create())["thread_id"]
    assert (await sdk.runs.wait(thread, name, input={"given": 50}))["result"] == "new"
    assert (await sdk.runs.wait(None, name, input={"given": 50}))["result"] == "new"
    parent = f"async def call(state): return await call_skill({name!r}, {{}})"
    assert (await stack.run(parent)).output["result"] == "new"

    schedule = await stack.app.schedules.create(name, cron="* * * * * *")
    async with RedisTopic(broker.url).opened() as topic:
        await topic.send({"given": 50}, chat="c1")
        consumer = consume(stack, topic, "--skill", name, "--thread-from", "header:chat")

        async def all_came():
            runs = await stack.runs.list(skill=name)
            return runs if len(runs) > 4 and any(run.thread == "c1" for run in runs) else None

        runs = await until(all_came)
    consumer.kill()
    await stack.app.schedules.delete(schedule.id)
    assert {run.version for run in runs} == {(await stack.app.skills.canary(name)).canary.digest}


async def test_conversation_that_is_handed_on_keeps_its_side(stack, name):
    chat = "class State(TypedDict, total=False):\n    messages: list\n    result: str\n"
    await stack.publish(chat + "def reply(state): return {'result': 'old'}", name=name)
    await stack.publish(chat + "def reply(state): return {'result': 'new'}", name=name, canary=100)
    hand_on = f"async def route(state): return await call_skill({name!r}, {{'messages': []}})"
    router = await stack.publish(chat + hand_on)

    async def said(thread):
        return (await ran(stack, router, {"messages": []}, thread=thread)).output["result"]

    assert await said("t") == "new"
    await stack.app.skills.share(name, 1e-9)
    assert [await said("t"), await said("other")] == ["new", "old"]


async def test_workers_withdraw_a_canary_that_fails_more_once_and_say_why(own_stack):
    stack = await own_stack()
    skills, _ = stack.app.skills, [stack.worker(), stack.worker()]
    name = await stack.publish(answering("old", 5))
    await stack.publish(answering("new", 30), name=name, canary=100)
    report = await skills.canary(name)
    waiting = await ran(stack, name, {"given": "ask"})
    assert await words(stack, name, ["t"]) == ["new"]
    await skills.share(name, 40)

    async with tenant_of(stack.cluster) as other:
        submitted = {report.canary.digest: 0, report.live.digest: 0}
        dealt = Counter()
        while await skills.canary(name) and submitted[report.canary.digest] < 60:
            # The draw is the product's, so each side's inputs are dealt out once that is known.
            thread, tenant = str(uuid4()), (stack, other)[submitted[report.canary.digest] % 2]
            asked = submission.Submission.of(name, None, thread=thread)
            version = (await asked.resolve(tenant.app._tenant)).digest
            submitted[version] += 1
            dealt[tenant, version] += 1
            await ran(tenant, name, {"given": dealt[tenant, version] * 37 % 100}, thread=thread)

    async def withdrawals():
        return [it for it in await skills.history(name) if it.action == "withdraw"]

    await until(withdrawals)
    assert await words(stack, name, ["t", None]) == ["old", "old"]
    assert (await stack.answer(waiting, True)).output["result"] == "new"
    [change] = await withdrawals()
    assert (change.by, change.digest) == ("stepwell", report.canary.digest)
    assert change.note.startswith("Runs fail more often: ")


async def test_canary_with_every_thread_is_compared_with_earlier_runs(stack, name):
    await words(stack, name, [None] * 12)
    await stack.publish(answering("new", 200), name=name, canary=100)
    await asyncio.gather(*(ran(stack, name) for _ in range(12)))
    await until(lambda: _has_ended(stack, name))
    assert "of them from before the canary" in (await stack.app.skills.history(name))[-1].note


async def _has_ended(stack, name):
    return await stack.app.skills.canary(name) is None


async def test_outage_of_both_sides_is_not_held_against_the_canary(stack, name):
    await words(stack, name, [None] * 30)
    await stack.publish(answering("new", 5), name=name, canary=10)
    await asyncio.gather(*(ran(stack, name, {"given": 0}) for _ in range(60)))
    report = await stack.app.skills.canary(name)
    assert report.canary.failed + report.live.failed == 60
    assert await evidence(stack, name) is None


async def evidence(stack, name):
    live = await stack.app.skills.get(name)
    assert live.canary, "it was withdrawn"
    return await evidence_against(stack.backend, live, live.canary)


async def complain(stack, name, way, users):
    """Each of the users has a run on a new thread, which fails or gets a thumbs-down."""
    given = {"given": 0 if way == "bad input" else 50}
    for run in await asyncio.gather(*(ran(stack, name, given, user=user) for user in users)):
        if way == "thumbs":
            await stack.runs.feedback(run.id, 0)


async def praise(stack, name, users):
    for run in await asyncio.gather(*(ran(stack, name, user=user) for user in users)):
        await stack.runs.feedback(run.id, 1)


@pytest.mark.parametrize(("who", "way"), [("user", "thumbs"), ("tenant", "bad input")])
async def test_one_user_or_tenant_cannot_withdraw_a_canary_but_several_do(stack, name, who, way):
    users = [f"user {n}" for n in range(14)]
    await praise(stack, name, users)
    await stack.publish(answering("new", 5), name=name, canary=100)
    async with tenant_of(stack.cluster) as other:
        source, senders = (stack, ["eve"] * 14) if who == "user" else (other, users)
        await complain(source, name, way, senders)
    assert await evidence(stack, name) is None
    await complain(stack, name, way, users)
    await until(lambda: _has_ended(stack, name))


async def test_user_who_made_nearly_all_earlier_runs_can_withdraw_a_canary(stack, name):
    await praise(stack, name, ["shop"] * 11 + ["tester"])
    await stack.publish(answering("new", 5), name=name, canary=100)
    await complain(stack, name, "bad input", ["shop"] * 12)
    await until(lambda: _has_ended(stack, name))


async def test_failures_in_a_row_on_one_thread_count_once(stack, name):
    await stack.publish(answering("new", 5), name=name, canary=100)
    for given in (0, 0, 0, 50, 0):
        await ran(stack, name, {"given": given}, thread="t")
    side = (await stack.app.skills.canary(name)).canary
    assert (side.runs, side.failed, side.cost) == (3, 2, 0) and side.seconds > 0


async def test_thread_has_one_score_which_is_the_one_given_last(stack, name):
    await stack.publish(answering("new"), name=name, canary=100)
    runs = [await ran(stack, name, thread="t") for _ in range(2)]
    for at, score, expected in [
        (0, 0, (1, 1)),
        (1, 0, (1, 1)),
        (1, 1, (1, 0)),
        (0, None, (1, 0)),
        (1, None, (0, 0)),
    ]:
        await stack.runs.feedback(runs[at].id, score)
        side = (await stack.app.skills.canary(name)).canary
        assert (side.rated, side.negative) == expected


async def test_canary_whose_feedback_is_clearly_worse_is_withdrawn(stack, name):
    async def rate(score):
        for run in await asyncio.gather(*(ran(stack, name) for _ in range(10))):
            await stack.runs.feedback(run.id, score)

    await rate(1)
    await stack.publish(answering("new"), name=name, canary=100)
    await rate(0)
    await until(lambda: _has_ended(stack, name))
    assert (await stack.app.skills.history(name))[-1].note.startswith("Feedback is negative more")


async def test_commands_start_compare_and_end_a_canary(stack, name):
    folder = write_skill(stack.folder / name, answering("new"))
    started = await stack.cli("skills", "publish", str(folder), "--canary", "100%")
    assert "is the canary, with 100% of new threads" in started.stdout
    await ran(stack, name)
    assert "0 of 1 (0%)" in (await stack.cli("skills", "canary", name)).stdout
    assert (
        json.loads((await stack.cli("skills", "withdraw", name, "--json")).stdout)["status"]
        == "withdrawn"
    )


async def test_version_that_passes_a_replay_is_approved_as_a_canary(own_stack):
    stack = await own_stack()
    stack.worker()
    name = await stack.publish(answering("old"))
    await ran(stack, name)
    await stack.app.skills.review(True)
    await stack.publish(answering("old"), "step_timeout = 30", name=name)
    approved = await stack.cli("skills", "approve", name, "--replay", "5", "--canary", "10")
    assert "1 replayed, 0 changed" in approved.stderr
    assert "is the canary, with 10% of new threads" in approved.stdout
