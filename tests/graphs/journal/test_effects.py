"""An effect is never silently repeated."""

import functools
import signal

import pytest

import stepwell

CHARGE = """
@effect{options}
{kind} charge(order):
    mark(f"charge {{order}} {{effect_key()}}")
    {body}
    return {{"receipt": order}}
"""


def charging(step, body="pass", options="", kind="async def"):
    return CHARGE.format(options=options, kind=kind, body=body) + step


def charges(stack):
    return [mark.split()[1:] for mark in stack.marks if mark.startswith("charge")]


async def crash_inside(stack, source):
    """The run, after its worker was killed at the gate and another took over."""
    stack.worker()
    run = await stack.submit(source)
    (await stack.worker_at("gate")).kill()
    stack.open()
    stack.worker()
    return await stack.wait(run)


async def test_killed_workers_run_is_finished_by_another_and_nothing_runs_again(own_stack):
    stack = await own_stack()
    steps = """
def first(state): mark("first")
async def second(state):
    receipt = await charge("A")
    await gate()
    return {"result": receipt}
"""
    run = await crash_inside(stack, charging(steps))
    assert (run.status, run.output["result"]) == ("succeeded", {"receipt": "A"})
    assert (stack.marks.count("first"), len(charges(stack))) == (1, 1)
    assert await stack.marked("gate", 1) != await stack.marked("gate", 2)
    trace = await stack.runs.trace(run.id)
    assert trace.takeovers == 1
    assert [(s.name, s.attempt, s.status) for s in trace.steps] == [
        ("first", 1, "finished"),
        ("second", 1, "cut_short"),
        ("second", 2, "finished"),
    ]
    assert [event.step for event in await stack.events(run, "reset")] == ["second"]


@pytest.mark.parametrize(
    ("answer", "status", "result", "calls"),
    [
        ({"action": "retry"}, "succeeded", {"receipt": "A"}, 2),
        ({"action": "done", "result": "by hand"}, "succeeded", "by hand", 1),
        ({"action": "fail"}, "failed", None, 1),
    ],
)
async def test_crash_inside_an_effect_asks_a_person(own_stack, answer, status, result, calls):
    stack = await own_stack()
    step = 'async def work(state): return {"result": await charge("A")}'
    run = await crash_inside(stack, charging(step, "await gate()"))
    (question,) = run.questions
    assert (question.kind, question.value["arguments"]) == ("unknown_outcome", {"order": "A"})
    assert len(charges(stack)) == 1
    run = await stack.answer(run, answer)
    assert (run.status, (run.output or {}).get("result")) == (status, result)
    assert charges(stack) == [["A", question.value["key"]]] * calls


async def test_idempotent_effect_is_called_again_with_the_same_key(own_stack):
    stack = await own_stack()
    step = 'def work(state): return {"result": charge("A")}'
    run = await crash_inside(stack, charging(step, "blocking_gate()", "(idempotent=True)", "def"))
    first, second = charges(stack)
    assert (run.status, first) == ("succeeded", second)


@pytest.mark.parametrize(
    "graph",
    [
        """
@entrypoint()
async def graph(given):
    await charge("A")
    await gate()
""",
        """
@task
async def pay():
    await charge("A")
    await gate()
@entrypoint()
async def graph(given): await pay()
""",
        """
async def pay(state):
    await charge("A")
    await gate()
inner = StateGraph(State).add_node(pay).add_edge(START, "pay").compile(checkpointer=False)
graph = StateGraph(State).add_node("outer", inner).add_edge(START, "outer")
""",
    ],
    ids=["entrypoint", "task", "unsaved subgraph"],
)
async def test_recorded_effect_is_found_again_in_any_kind_of_graph(own_stack, graph):
    stack = await own_stack()
    run = await crash_inside(stack, charging(graph))
    assert (run.status, len(charges(stack))) == ("succeeded", 1)


async def test_effects_under_gather_get_their_own_results_in_any_order(stack):
    step = """
async def after(seconds, order):
    await asyncio.sleep(seconds)
    return await charge(order)
async def work(state):
    slow, fast = (0.05, 0) if times_marked("round") else (0, 0.05)
    mark("round")
    receipts = await asyncio.gather(after(slow, "A"), after(fast, "B"))
    ask("go?")
    return {"result": [receipt["receipt"] for receipt in receipts]}
"""
    run = await stack.answer(await stack.run(charging(step)), True)
    assert (run.output["result"], len(charges(stack))) == (["A", "B"], 2)


async def test_identical_calls_are_separate_effects(stack):
    step = """
async def work(state):
    await charge("A"), await charge("A")
    ask("go?")
"""
    await stack.answer(await stack.run(charging(step)), True)
    first, second = charges(stack)
    assert first != second


async def test_each_turn_of_a_loop_has_effects_of_its_own(stack):
    step = """
async def work(state):
    await charge("A")
    return Command(update={"log": [1]}, goto="work" if len(state["log"]) < 2 else END)
"""
    await stack.run(charging(step))
    assert len({key for _, key in charges(stack)}) == 3


async def test_replay_with_other_arguments_asks_before_calling(stack):
    step = """
async def work(state):
    await charge(str(time.time_ns()))
    ask("go?")
"""
    run = await stack.answer(await stack.run(charging(step)), True)
    (question,) = run.questions
    assert question.kind == "unknown_outcome"
    assert question.value["arguments"] != question.value["new_arguments"]
    run = await stack.answer(run, {"action": "done"})
    assert (run.status, len(charges(stack))) == ("succeeded", 1)


async def test_effect_that_raised_is_retried_with_the_same_key(stack):
    graph = """
async def work(state): return {"result": await charge("A")}
retry = RetryPolicy(initial_interval=0, jitter=False)
graph = StateGraph(State).add_node(work, retry_policy=retry).add_edge(START, "work")
"""
    body = 'mark("try")\n    if times_marked("try") < 3: raise ConnectionRefusedError'
    run = await stack.run(charging(graph, body))
    assert (run.status, len(charges(stack))) == ("succeeded", 3)
    assert len({key for _, key in charges(stack)}) == 1


@pytest.mark.parametrize(
    "call",
    [
        'await charge("A")',
        "await as_task()",
        "await inner.ainvoke({})",
        "await unsaved.ainvoke({})",
    ],
)
async def test_retried_node_does_not_repeat_an_effect_however_it_is_nested(stack, call):
    graph = f"""
async def pay(state): await charge("A")
@task
async def as_task(): await charge("A")
builder = StateGraph(State).add_node(pay).add_edge(START, "pay")
inner, unsaved = builder.compile(), builder.compile(checkpointer=False)
async def work(state):
    {call}
    mark("try")
    if times_marked("try") < 3: raise ConnectionError
retry = RetryPolicy(initial_interval=0, jitter=False)
graph = StateGraph(State).add_node(work, retry_policy=retry).add_edge(START, "work")
"""
    run = await stack.run(charging(graph))
    assert (run.status, stack.marks.count("try"), len(charges(stack))) == ("succeeded", 3, 1)


async def test_operators_retry_keeps_the_journal(stack):
    step = """
async def work(state):
    await charge("A")
    mark("try")
    assert times_marked("try") > 1
"""
    run = await stack.run(charging(step))
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, len(charges(stack))) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("step", "manifest", "body"),
    [
        ('await charge("A")', "step_timeout = 0.3", "await gate()"),
        ('await charge("A")', "step_timeout = 0.3\nretries = 1", "await gate()"),
        ('await asyncio.wait_for(charge("A"), 0.3)', "", "await gate()"),
        ('await charge("A")', "retries = 1", "raise TimeoutError"),
    ],
)
async def test_timeout_inside_an_effect_leaves_its_outcome_unknown(stack, step, manifest, body):
    run = await stack.run(charging(f"async def work(state): {step}", body), manifest)
    assert ([q.kind for q in run.questions], len(charges(stack))) == (["unknown_outcome"], 1)
    assert (await stack.answer(run, {"action": "done"})).status == "succeeded"


async def test_sync_effect_that_outlives_its_steps_timeout_is_not_called_again(stack):
    step = 'def work(state): return {"result": charge("A")}'
    run = await stack.run(charging(step, "time.sleep(3)", kind="def"), "step_timeout=2\nretries=3")
    assert (run.status, len(charges(stack))) == ("succeeded", 1)


async def test_cancel_lets_the_effect_in_flight_finish_and_starts_no_other(stack):
    step = 'async def work(state): await charge("A"), await charge("B")'
    skill = await stack.publish(charging(step, 'await gate()\n    mark("done")'))
    run = await stack.runs.submit(skill, thread="t")
    await stack.marked("gate")
    assert (await stack.runs.cancel(run.id)).status == "cancelled"
    following = await stack.runs.submit(skill, thread="t")
    assert (await stack.runs.get(following.id)).status == "queued"
    stack.open()
    await stack.wait(following)
    assert [order for order, _ in charges(stack)] == ["A", "A", "B"]
    assert stack.marks.count("done") == 3


async def test_failure_of_one_branch_lets_the_effect_of_another_finish(stack):
    graph = """
async def pay(state): await charge("A")
async def fail(state):
    while not times_marked("paying"): await asyncio.sleep(0.01)
    mark("try")
    assert times_marked("try") > 1
graph = StateGraph(State).add_node(pay).add_node(fail)
graph.add_edge(START, "pay").add_edge(START, "fail")
"""
    run = await stack.run(charging(graph, 'mark("paying")\n    await asyncio.sleep(0.3)'))
    assert run.status == "failed"
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.status, len(charges(stack))) == ("succeeded", 1)


async def test_draining_worker_lets_the_effect_in_flight_finish(own_stack):
    stack = await own_stack(drain_seconds=0)
    first = stack.worker()
    step = 'async def work(state): await charge("A"), await charge("B")'
    run = await stack.submit(charging(step, "await gate()\n    await asyncio.sleep(0.5)"))
    await stack.marked("gate")
    first.send(signal.SIGTERM)
    stack.open()
    stack.worker()
    assert (await stack.wait(run)).status == "succeeded"
    assert [order for order, _ in charges(stack)] == ["A", "B"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("ask('sure?')", "ask() was called inside an effect"),
        ("interrupt('sure?')", "the effect charge paused"),
        ("await charge('B')", "called inside another"),
        ("return object()", "its result cannot be recorded"),
    ],
)
async def test_effect_that_breaks_a_rule_fails_with_the_rule(stack, body, cause):
    run = await stack.run(charging('async def work(state): await charge("A")', body))
    assert cause in run.error


async def test_effect_may_be_a_node_itself(stack):
    run = await stack.run(
        """
        @effect
        def notify(state): return {"result": state["given"] + "!"}
    """,
        input={"given": "hi"},
    )
    assert run.output["result"] == "hi!"


async def test_cancel_lets_the_effect_of_a_node_with_a_timeout_finish(stack):
    graph = """
async def work(state): await charge("A")
graph = StateGraph(State).add_node(work, timeout=600).add_edge(START, "work")
"""
    run = await stack.submit(charging(graph, "await gate()\n    await asyncio.sleep(0.3)"))
    await stack.marked("gate")
    await stack.cancel_running(run)
    stack.open()
    await stack.wait(await stack.runs.submit(run.skill, thread=run.thread))
    assert [event.data["state"] for event in await stack.events(run, "effect")][-1] == "done"


async def test_nodes_own_timeout_cuts_its_effect_short(stack):
    graph = """
async def work(state): await charge("A")
graph = StateGraph(State).add_node(work, timeout=1).add_edge(START, "work")
"""
    run = await stack.run(charging(graph, "await gate()"))
    assert [question.kind for question in run.questions] == ["unknown_outcome"]


async def test_effect_on_a_hidden_async_function_says_that_it_was_not_run(stack):
    step = """
async def pay(): mark("paid")
async def work(state): await effect(lambda: pay())()
"""
    run = await stack.run(step)
    assert ("returned a coroutine, which was not run" in run.error, stack.marks) == (True, [])


def test_effect_on_what_is_no_function_says_where_it_goes():
    with pytest.raises(stepwell.SkillError, match="directly above the def"):
        stepwell.effect(functools.partial(print))
