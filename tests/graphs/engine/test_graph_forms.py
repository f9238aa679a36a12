"""Plain LangGraph code runs unchanged."""

import pytest

from stepwell import InvalidInputError


async def test_sync_and_async_nodes_share_state(stack):
    run = await stack.run(
        """
        def first(state): return {"log": [state["given"]]}
        async def second(state): return {"log": ["b"], "result": len(state["log"])}
        """,
        input={"given": "a"},
    )
    assert (run.status, run.error) == ("succeeded", None)
    assert run.output == {"given": "a", "log": ["a", "b"], "result": 1}


async def test_output_schema_limits_the_output(stack):
    run = await stack.run("""
        class Out(TypedDict):
            result: int
        def work(state): return {"result": 1, "log": ["hidden"]}
        graph = StateGraph(State, output_schema=Out).add_node(work).add_edge(START, "work")
    """)
    assert run.output == {"result": 1}


async def test_send_fans_out_and_joins(stack):
    run = await stack.run("""
        def square(n): return {"log": [n * n]}
        def total(state): return {"result": sum(state["log"])}
        graph = StateGraph(State).add_node(square).add_node(total).add_edge("square", "total")
        graph.add_conditional_edges(START, lambda state: [Send("square", n) for n in range(20)])
    """)
    assert run.output["result"] == sum(n * n for n in range(20))


@pytest.mark.parametrize(
    "node",
    [
        "inner",
        "lambda state: inner.invoke(state)",
        "call",
    ],
)
async def test_subgraph_pauses_and_resumes_without_repeating_its_steps(stack, node):
    run = await stack.run(f"""
        def before(state): mark("before")
        def confirm(state): return {{"result": [interrupt("sure?"), ask("really?")]}}
        inner = StateGraph(State).add_sequence([before, confirm]).add_edge(START, "before")
        inner = inner.compile()
        async def call(state): return await inner.ainvoke(state)
        graph = StateGraph(State).add_node("outer", {node}).add_edge(START, "outer")
    """)
    assert [(q.kind, q.value, q.step) for q in run.questions] == [
        ("interrupt", "sure?", "outer/confirm")
    ]
    run = await stack.answer(run, "yes")
    assert [(q.kind, q.value) for q in run.questions] == [("ask", "really?")]
    run = await stack.answer(run, "very")
    assert (run.output["result"], stack.marks) == (["yes", "very"], ["before"])


@pytest.mark.parametrize(
    "source",
    [
        """
        @task
        async def double(n):
            mark(n)
            return 2 * n
        @entrypoint()
        async def graph(numbers: list[int]):
            doubled = await asyncio.gather(*map(double, numbers))
            return sum(doubled) + interrupt("add?")
        """,
        """
        @task
        def double(n):
            mark(n)
            return 2 * n
        @entrypoint()
        def graph(numbers: list[int]):
            futures = [double(n) for n in numbers]
            return sum(future.result() for future in futures) + ask("add?")
        """,
    ],
    ids=["async", "sync"],
)
async def test_entrypoint_keeps_its_tasks_results_over_a_pause(stack, source):
    run = await stack.answer(await stack.run(source, input=[1, 2, 3]), 100)
    assert (run.output, sorted(stack.marks)) == (112, ["1", "2", "3"])


async def test_entrypoint_sees_what_its_threads_last_run_saved(stack):
    skill = await stack.publish("""
        @entrypoint()
        def graph(n: int, *, previous=None):
            return entrypoint.final(value=previous, save=n)
    """)
    runs = [await stack.runs.submit(skill, n, thread="t") for n in (1, 2)]
    assert [(await stack.wait(run)).output for run in runs] == [None, 1]


async def test_context_and_config_reach_every_delivery(stack):
    run = await stack.run(
        """
        from dataclasses import dataclass
        from langgraph.runtime import Runtime
        @dataclass
        class Context:
            tone: str
        def work(state, runtime: Runtime[Context], config):
            ask("go?")
            return {"result": [runtime.context.tone, config["configurable"]["size"]]}
        graph = StateGraph(State, context_schema=Context).add_node(work).add_edge(START, "work")
        """,
        context={"tone": "dry"},
        config={"configurable": {"size": 3}},
    )
    assert (await stack.answer(run, True)).output["result"] == ["dry", 3]


async def test_context_that_the_graph_cannot_take_is_refused_at_submit(stack):
    skill = await stack.publish("""
        from dataclasses import dataclass
        @dataclass
        class Context:
            tone: str
        def work(state): return {}
        graph = StateGraph(State, context_schema=Context).add_node(work).add_edge(START, "work")
    """)
    with pytest.raises(InvalidInputError, match=r"context does not fit.*'mood'.*keys are: tone"):
        await stack.runs.submit(skill, context={"tone": "dry", "mood": "low"})
    assert await stack.runs.list(skill=skill) == []


async def test_step_that_fails_on_its_answer_says_that_a_fork_asks_again(stack):
    run = await stack.run('def work(state): return {"result": interrupt("go?")["ok"]}')
    failed = await stack.answer(run, True)
    assert f"`stepwell runs fork {run.id}` asks again" in failed.error
    fork = await stack.wait(await stack.runs.fork(run.id))
    assert (await stack.answer(fork, {"ok": 1})).output["result"] == 1


async def test_failure_with_no_answer_behind_it_suggests_no_fork(stack):
    assert "fork" not in (await stack.run("def work(state): 1 / 0")).error.partition(":")[2]


async def test_command_routes_also_from_a_subgraph_to_its_parent(stack):
    run = await stack.run("""
        def leave(state): return Command(graph=Command.PARENT, goto="last", update={"log": ["in"]})
        inner = StateGraph(State).add_node(leave).add_edge(START, "leave").compile()
        def last(state): return {"log": ["out"]}
        graph = StateGraph(State).add_node("inner", inner).add_node(last).add_edge(START, "inner")
    """)
    assert run.output == {"log": ["in", "out"]}


async def test_graph_compiled_with_a_checkpointer_of_its_own_gets_ours(stack):
    skill = await stack.publish("""
        from langgraph.checkpoint.memory import InMemorySaver
        def work(state): return {"log": ["x"]}
        graph = StateGraph(State).add_node(work).add_edge(START, "work").compile(InMemorySaver())
    """)
    await stack.wait(await stack.runs.submit(skill, thread="t"))
    assert (await stack.threads.history("t"))[0].values == {"log": ["x"]}


async def test_breakpoint_is_a_question(stack):
    run = await stack.run("""
        def first(state): mark("first")
        def second(state): return {"result": "done"}
        builder = StateGraph(State).add_sequence([first, second]).add_edge(START, "first")
        graph = builder.compile(interrupt_before=["second"])
    """)
    assert [(q.kind, q.value) for q in run.questions] == [("breakpoint", {"next": ["second"]})]
    assert ((await stack.answer(run, None)).output["result"], stack.marks) == ("done", ["first"])


async def test_error_handler_takes_over_a_failed_node(stack):
    run = await stack.run("""
        def work(state): raise ValueError("no")
        def recover(state): return {"result": "recovered"}
        graph = StateGraph(State).add_node(work, error_handler=recover).add_edge(START, "work")
    """)
    assert (run.error, run.output["result"]) == (None, "recovered")


async def test_skills_own_classes_survive_a_pause(stack):
    run = await stack.run("""
        from pydantic import BaseModel
        class Order(BaseModel):
            cents: int
        def make(state): return {"given": Order(cents=5)}
        def use(state):
            ask("go?")
            return {"result": isinstance(state["given"], Order)}
    """)
    output = (await stack.answer(run, True)).output
    assert (output["given"], output["result"]) == ({"cents": 5}, True)


async def test_lifespan_opens_once_for_many_runs_and_closes_with_the_worker(own_stack):
    stack = await own_stack()
    closed = stack.folder / "closed"
    skill = await stack.publish(f"""
        opened = []
        async def lifespan():
            opened.append(asyncio.get_running_loop())
            yield
            open({str(closed)!r}, "w").close()
        async def work(state): return {{"result": opened == [asyncio.get_running_loop()]}}
    """)
    worker = stack.worker()
    runs = [await stack.runs.submit(skill) for _ in range(5)]
    assert [(await stack.wait(run)).output["result"] for run in runs] == [True] * 5
    assert not closed.exists()
    worker.send(15)
    assert (worker.wait().code, closed.exists()) == (0, True)


async def test_lifespan_that_fails_fails_the_run_and_is_tried_again(stack):
    flag = stack.folder / "database-is-up"
    run = await stack.run(f"""
        async def lifespan():
            open({str(flag)!r}).close()
            yield
        def work(state): return {{"result": 1}}
    """)
    assert "failed in its lifespan at graph.py" in run.error
    flag.touch()
    assert (await stack.wait(await stack.runs.retry(run.id))).status == "succeeded"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("raise ValueError('no stock')", "(graph.py, line 16): ValueError: no stock"),
        ("raise SystemExit(3)", "SystemExit(3)"),
        ("raise type('Panic', (BaseException,), {})('index')", "Panic('index')"),
        ("raise BaseExceptionGroup('all', [SystemExit(3)])", "SystemExit(3)"),
        ("raise asyncio.CancelledError", "Cancelled"),
        ("return {'result': object()}", "cannot be stored"),
        ("return 5", "Expected dict"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_whatever_a_step_raises_fails_its_run_alone(stack, kind, statement, cause):
    run = await stack.run(f"{kind} work(state):\n    {statement}".join(["", "\n"]))
    assert run.status == "failed"
    assert cause in run.error
    assert (await stack.run("def work(state): pass")).status == "succeeded"


@pytest.mark.parametrize(("channel", "value"), [("EphemeralValue", 1), ("Topic(int)", [1])])
async def test_output_keeps_a_value_that_lasts_one_step_as_invoke_does(stack, channel, value):
    run = await stack.run(f"""
        from langgraph.channels import EphemeralValue, Topic
        class Brief(TypedDict):
            found: Annotated[Any, {channel}]
        steps = [("find", lambda _: {{"found": 1}}), ("tidy", lambda _: None)]
        graph = StateGraph(Brief).add_sequence(steps).add_edge(START, "find")
    """)
    assert run.output == {"found": value}


async def test_run_that_langgraph_stops_for_a_swallowed_interrupt_does_not_succeed(stack):
    run = await stack.run("""
        @task
        async def approve(): interrupt("Go on?")
        async def first(state): await asyncio.gather(approve(), return_exceptions=True)
        def second(state): mark("second")
    """)
    assert ([q.step for q in run.questions], stack.marks) == (["first/approve"], [])
    assert ((await stack.answer(run, True)).status, stack.marks) == ("succeeded", ["second"])


async def test_callback_that_one_attempt_adds_is_gone_in_the_next(stack):
    run = await stack.run("""
        from langchain_core.callbacks import BaseCallbackHandler
        class Mine(BaseCallbackHandler):
            ignore_chain = True
        def work(state, config):
            config["callbacks"].add_handler(Mine())
            mark(str(sum(isinstance(each, Mine) for each in config["callbacks"].handlers)))
            raise ConnectionError
        again = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)
        graph = StateGraph(State).add_node(work, retry_policy=again).add_edge(START, "work")
    """)
    assert (run.status, stack.marks) == ("failed", ["1", "1"])
