"""A step that starts again finds its own calls, and no others."""

import pytest


@pytest.mark.parametrize("call", ["as_task(text)", 'as_subgraph.ainvoke({"given": text})'])
async def test_branches_that_overtake_each_other_keep_their_own_tasks_and_subgraphs(stack, call):
    run = await stack.run(f"""
        @effect
        async def do(text):
            while text == "check A" and not times_marked("pay B"): await asyncio.sleep(0.01)
            mark(text)
            return {{"result": text}}
        @task
        async def as_task(text): return await do(text)
        async def inner(given): return await do(given["given"])
        as_subgraph = StateGraph(State).add_node(inner).add_edge(START, "inner").compile()
        async def call(text): return (await {call})["result"]
        async def handle(order):
            checked = await call("check " + order)
            if order == "B" and times_marked("pay A"): await asyncio.sleep(0.3)
            return [checked, await call("pay " + order)]
        async def work(state):
            results = await asyncio.gather(handle("A"), handle("B"))
            ask("Go on?")
            return {{"result": results}}
    """)
    run = await stack.answer(run, True)
    assert run.output["result"] == [["check A", "pay A"], ["check B", "pay B"]]
    assert stack.marks == ["check B", "pay B", "check A", "pay A"]


async def test_subgraph_that_keeps_its_state_gets_its_input_after_a_pause(stack):
    skill = await stack.publish("""
        def note(given): return {"log": [given["given"]]}
        inner = StateGraph(State).add_node(note).add_edge(START, "note").compile(checkpointer=True)
        async def work(state):
            output = await inner.ainvoke({"given": ask("What?")})
            ask("Go on?")
            return {"result": output["log"]}
    """)
    for text in ("first", "second"):
        run = await stack.wait(await stack.runs.submit(skill, thread="t"))
        run = await stack.answer(await stack.answer(run, text), True)
    assert run.output["result"] == ["first", "second"]


@pytest.mark.parametrize("asking", ["ask", "interrupt"])
async def test_edge_from_the_start_may_do_what_a_step_does(stack, asking):
    run = await stack.run(f"""
        @effect
        def look(): mark(current_run().tenant)
        def route(state): return look() or {asking}("Where?")
        def left(state): return {{"result": state["given"]}}
        graph = StateGraph(State).add_node(left).add_conditional_edges(START, route)
    """, input={"given": 1})  # fmt: skip
    run = await stack.answer(run, "left")
    assert (run.output["result"], stack.marks) == (1, [stack.tenant])
    steps = (await stack.runs.trace(run.id)).steps
    assert [step.name for step in steps] == ["__start__", "__start__", "left"]


async def test_edge_from_the_start_that_only_routes_is_no_step_of_the_trace(stack):
    run = await stack.run("""
        def left(state): pass
        graph = StateGraph(State).add_node(left).add_conditional_edges(START, lambda _: "left")
    """)
    assert [step.name for step in (await stack.runs.trace(run.id)).steps] == ["left"]


@pytest.mark.parametrize("asking", ["ask", "interrupt"])
async def test_subgraph_that_stores_nothing_gets_its_answer(stack, asking):
    run = await stack.run(f"""
        def check(given): return {{"result": {asking}("Go on?")}}
        inner = StateGraph(State).add_node(check).add_edge(START, "check")
        async def work(state): return await inner.compile(checkpointer=False).ainvoke({{}})
    """)
    assert (await stack.answer(run, "yes")).output["result"] == "yes"
