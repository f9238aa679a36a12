"""Retry, fork, and runs that kill their workers."""

import pytest

from stepwell import ConflictError, InvalidInputError, NotFoundError
from tests.support.deployment import until
from tests.support.processes import is_alive

PRICING = """
@effect
def send(what): mark(f"{what} {effect_key()}")
def quote(state):
    send("quote")
    return {"result": 10, "log": ["quote"]}
def bill(state):
    send("bill")
    return {"result": state["result"] * 2, "log": ["bill"]}
"""


async def checkpoint_before(stack, run, name):
    return next(s.checkpoint for s in (await stack.runs.trace(run.id)).steps if s.name == name)


async def test_retry_starts_at_the_failed_step_and_keeps_its_finished_siblings(stack):
    run = await stack.run(
        """
        def steady(state): return mark("steady") or {"log": ["steady"]}
        async def flaky(state):
            await asyncio.sleep(0.3)
            mark("flaky")
            assert times_marked("flaky") > 1
            return {"log": ["flaky"]}
        graph = StateGraph(State).add_node(steady).add_node(flaky)
        graph.add_edge(START, "steady").add_edge(START, "flaky")
    """,
        input={"log": ["input"]},
    )
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.error, run.output["log"]) == (None, ["input", "flaky", "steady"])
    assert stack.marks.count("steady") == 1


async def test_only_a_failed_run_is_retried_and_only_an_unfinished_one_cancelled(stack):
    run = await stack.run("def work(state): pass")
    with pytest.raises(ConflictError, match="only a failed run"):
        await stack.runs.retry(run.id)
    with pytest.raises(ConflictError, match="has already succeeded"):
        await stack.runs.cancel(run.id)


async def test_fork_goes_on_from_an_edited_checkpoint_and_repeats_later_effects(stack):
    run = await stack.run(PRICING, user="u1")
    history = await stack.threads.history(run.thread)
    start = await checkpoint_before(stack, run, "bill")
    fork = await stack.runs.fork(run.id, start, edits={"result": 50, "log": ["edit"]})
    fork = await stack.wait(fork)
    assert (fork.output, fork.user) == ({"result": 100, "log": ["quote", "edit", "bill"]}, "u1")
    assert [mark.split()[0] for mark in stack.marks] == ["quote", "bill", "bill"]
    assert len(set(stack.marks)) == 3
    assert await stack.threads.history(run.thread) == history


async def test_fork_from_every_checkpoint_ends_as_the_run_did(stack):
    run = await stack.run(PRICING, input={"log": ["input"]})
    history = await stack.threads.history(run.thread)
    assert [checkpoint.next for checkpoint in history] == [[], ["bill"], ["quote"], ["__start__"]]
    for checkpoint in history:
        assert (await stack.wait(await stack.runs.fork(run.id, checkpoint.id))).output == run.output


async def test_edit_counts_once_though_the_fork_pauses_at_its_first_step(stack):
    run = await stack.run("def work(state): return {'log': [ask('?')]}")
    fork = await stack.wait(await stack.runs.fork(run.id, edits={"log": ["edit"]}))
    assert (await stack.answer(fork, "answer")).output["log"] == ["edit", "answer"]
    assert (await stack.runs.get(run.id)).status == "waiting"


async def test_edit_of_an_ended_runs_last_state_is_kept_for_the_threads_next_run(stack):
    run = await stack.run("def work(state): return {'log': ['work']}")
    fork = await stack.wait(await stack.runs.fork(run.id, edits={"log": ["edit"]}))
    assert fork.output["log"] == ["work", "edit"]
    following = await stack.wait(await stack.runs.submit(run.skill, thread=fork.thread))
    assert following.output["log"] == ["work", "edit", "work"]


async def test_fork_names_a_wrong_checkpoint_or_key(stack):
    run = await stack.run(PRICING)
    with pytest.raises(NotFoundError, match="has no checkpoint 'nope'"):
        await stack.runs.fork(run.id, "nope")
    with pytest.raises(InvalidInputError, match="some of: given, result, log"):
        await stack.runs.fork(run.id, edits={"reslut": 1})
    assert len(await stack.runs.list()) == 1


async def test_run_that_kills_its_workers_fails_and_those_beside_it_do_not(own_stack):
    stack = await own_stack(lease_seconds=1, max_deliveries=3)
    healthy = await stack.publish("async def work(state): await gate()")
    bystanders = [await stack.runs.submit(healthy) for _ in range(2)]
    poison = await stack.submit("""
        async def work(state):
            while times_marked("gate") < 2: await asyncio.sleep(0.01)
            mark("poison")
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    stack.worker().wait()
    survivor = stack.worker()
    await until(lambda: stack.marks.count("poison") == 3)
    assert "lost its worker 3 times" in (await stack.wait(poison)).error
    assert [step.status for step in (await stack.runs.trace(poison.id)).steps] == ["cut_short"] * 3
    stack.open()
    assert [(await stack.wait(run)).status for run in bystanders] == ["succeeded"] * 2
    assert (survivor.code, stack.marks.count("poison")) == (None, 3)


async def test_suspect_run_is_not_blamed_for_a_death_of_the_worker_that_set_it_apart(own_stack):
    stack = await own_stack(lease_seconds=2, max_deliveries=2, drain_seconds=0)
    stack.worker()
    run = await stack.submit("async def work(state): await gate()")
    (await stack.worker_at("gate")).kill()
    second = stack.worker()
    alone = await stack.marked("gate", 2)
    assert alone != second.pid
    second.kill()
    await until(lambda: not is_alive(alone))
    stack.open()
    stack.worker()
    assert (await stack.wait(run)).status == "succeeded"


async def test_crashes_with_progress_between_them_do_not_add_up(own_stack):
    stack = await own_stack(lease_seconds=1, max_deliveries=4)
    run = await stack.submit("""
        @task
        async def part(n): await gate(f"gate-{n}")
        @entrypoint()
        async def graph(given):
            for n in range(4): await part(n)
    """)
    worker = stack.worker()
    for n in range(4):
        assert await stack.worker_at(f"gate-{n}") is worker
        await until(lambda n=n: started(stack, run, n + 1))
        worker.kill()
        stack.open(f"gate-{n}")
        worker = stack.worker()
    assert (await stack.wait(run)).status == "succeeded"


async def started(stack, run, tasks):
    return (
        len({e.task for e in await stack.events(run, "step_started") if "part" in e.step}) == tasks
    )


async def test_effects_error_is_replayed_after_a_pause_and_called_again_by_a_retry(stack):
    run = await stack.run("""
        class Declined(Exception): pass
        @effect(retry_on=Declined)
        def pay():
            mark("pay")
            if times_marked("pay") == 1: raise Declined
        def work(state):
            try: pay()
            except Declined:
                ask("Give up?")
                raise
    """)
    run = await stack.answer(run, True)
    assert ("Declined" in run.error, stack.marks) == (True, ["pay"])
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, stack.marks) == ("succeeded", ["pay", "pay"])
