"""Pauses, deadlines, delays, timeouts and retries."""

import asyncio
import signal
from datetime import timedelta

import pytest

import stepwell
from stepwell import ConflictError, InvalidInputError
from tests.support.deployment import until


async def skip_ahead(stack, run):
    """Bring a run's deadlines to the present, as days of waiting would."""
    keys, execute = stack.app._tenant.keys, stack.backend.database.execute
    deadlines = keys.key("run", run.id, "deadlines")
    await execute("ZUNIONSTORE", deadlines, 1, deadlines, "WEIGHTS", 0)
    await execute("ZADD", keys.key("due"), "XX", 0, run.id)
    await stack.wake_reconcilers()


async def test_pause_holds_no_worker_and_outlasts_a_restart(own_stack):
    stack = await own_stack()
    first = stack.worker()
    run = await stack.submit("def work(state): pause_for(timedelta(days=3)), mark('woke')")
    assert (await stack.until_status(run, "waiting")).waiting_on == "timer"
    first.kill()
    await skip_ahead(stack, run)
    stack.worker()
    assert ((await stack.wait(run)).status, stack.marks) == ("succeeded", ["woke"])


async def test_pauses_last_at_least_as_long_as_asked(stack):
    run = await stack.run("def work(state): pause_for(0.3), pause_for(0.3)")
    assert run.updated_at - run.created_at >= timedelta(seconds=0.6)


async def test_timers_do_not_wait_for_the_sweep_that_comes_once_a_lease(own_stack):
    stack = await own_stack(lease_seconds=3600)
    stack.worker()
    skill = await stack.publish("def work(state): pause_for(0.1), mark('woke')")
    await stack.wait(await stack.runs.submit(skill))
    await stack.wait(await stack.runs.submit(skill, delay=0.1))
    await stack.app.schedules.create(skill, cron="* * * * * *")
    await until(lambda: len(stack.marks) >= 4)
    assert set(stack.marks) == {"woke"}


async def test_deadline_gives_the_default_and_refuses_a_late_answer(stack):
    run = await stack.run(
        "def work(state): return {'result': ask('?', timeout=timedelta(days=2), default='no')}"
    )
    (question,) = run.questions
    assert question.deadline - question.asked_at == timedelta(days=2)
    await skip_ahead(stack, run)
    with pytest.raises(ConflictError):
        await stack.runs.resume(run.id, "yes", question=question.id)
    assert (await stack.wait(run)).output["result"] == "no"
    assert [answer.timed_out for answer in (await stack.runs.trace(run.id)).answers] == [True]


async def test_deadline_without_a_default_fails_the_run_and_a_retry_asks_again(stack):
    run = await stack.run("def work(state): return {'result': ask('?', timeout=3600)}")
    await skip_ahead(stack, run)
    assert "Nobody answered" in (await stack.until_status(run, "failed")).error
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (await stack.answer(run, 1)).output["result"] == 1


async def test_answering_one_question_does_not_move_anothers_deadline(stack):
    run = await stack.run("""
        def one(n): ask(n, timeout=3600, default=None)
        graph = StateGraph(State).add_node(one)
        graph.add_conditional_edges(START, lambda state: [Send("one", 1), Send("one", 2)])
    """)
    first, second = run.questions
    assert (await stack.answer(run, True, question=first.id)).questions == [second]


async def test_delayed_run_starts_no_earlier(stack):
    run = await stack.run("def work(state): pass", delay=timedelta(seconds=0.5))
    (started,) = await stack.events(run, "step_started")
    assert started.at - run.created_at >= timedelta(seconds=0.5)


@pytest.mark.parametrize("delay", ["soon", float("nan"), float("inf"), True])
async def test_delay_that_is_no_length_of_time_is_refused(stack, delay):
    with pytest.raises(InvalidInputError, match="Give a timedelta"):
        await stack.submit("def work(state): pass", delay=delay)


@pytest.mark.parametrize(
    "step", ["async def work(state): await gate()", "def work(state): blocking_gate()"]
)
@pytest.mark.parametrize(
    ("manifest", "cause"),
    [("step_timeout = 0.2", "timeout"), ("run_timeout = 0.2", "raise run_timeout")],
)
async def test_step_or_run_past_its_timeout_fails(stack, step, manifest, cause):
    run = await stack.run(step, manifest)
    stack.open()
    assert cause in run.error


async def test_time_spent_waiting_does_not_count_against_the_run_timeout(stack):
    run = await stack.run("def work(state): pause_for(2.5)", "run_timeout = 2")
    assert run.status == "succeeded"


@pytest.mark.parametrize("wait", ["pass", "pause_for(0)"])
async def test_loop_stops_at_the_step_limit_also_across_pauses(stack, wait):
    source = f"""
        def work(state):
            {wait}
            mark("step")
            return Command(goto="work")
    """
    run = await stack.run(source, "max_steps = 3")
    assert "raise max_steps" in run.error
    assert stack.marks == ["step"] * 3


async def test_step_limit_starts_afresh_for_each_run_of_a_thread(stack):
    skill = await stack.publish("def a(state): pass\ndef b(state): pass", "max_steps = 2")
    runs = [await stack.runs.submit(skill, thread="t") for _ in range(3)]
    assert [(await stack.wait(run)).status for run in runs] == ["succeeded"] * 3


async def test_retries_back_off_and_then_give_up(stack):
    run = await stack.run("def work(state): raise ValueError('down')", "retries = 1")
    first, second = await stack.events(run, "step_started")
    assert "ValueError: down" in run.error
    assert second.at - first.at >= timedelta(seconds=0.4)


async def test_wait_that_times_out_says_that_no_worker_runs(own_stack):
    stack = await own_stack()
    run = await stack.submit("def work(state): pass")
    with pytest.raises(TimeoutError, match="start `stepwell worker") as raised:
        await stack.runs.wait(run.id, timeout=0.1)
    assert isinstance(raised.value, stepwell.StepwellError)


@pytest.mark.parametrize("sleep", ["await asyncio.sleep", "time.sleep"])
async def test_step_five_times_as_long_as_the_lease_runs_once(own_stack, sleep):
    stack = await own_stack(lease_seconds=1)
    stack.worker(), stack.worker()
    run = await stack.run(f"async def work(state): mark('work'), {sleep}(5)")
    assert (run.status, stack.marks) == ("succeeded", ["work"])


async def test_only_worker_keeps_its_run_over_a_pause_of_its_process(own_stack):
    stack = await own_stack(lease_seconds=1)
    worker = stack.worker()
    run = await stack.submit("async def work(state): await gate()")
    await stack.marked("gate")
    worker.send(signal.SIGSTOP)
    await asyncio.sleep(1.5)
    worker.send(signal.SIGCONT)
    await asyncio.sleep(0.5)
    stack.open()
    assert ((await stack.wait(run)).status, stack.marks) == ("succeeded", ["gate"])


async def test_graphs_own_recursion_limit_holds(stack):
    run = await stack.run("""
        def again(state): mark("round")
        looping = StateGraph(State).add_node(again).add_edge(START, "again")
        graph = looping.add_edge("again", "again").compile().with_config(recursion_limit=3)
    """)
    assert ("recursion_limit of 3" in run.error, len(stack.marks)) == (True, 3)
