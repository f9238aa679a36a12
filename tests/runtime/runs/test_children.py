"""`call_skill`."""

import pytest

from tests.support.deployment import until

DOUBLE = "def work(state): return {'result': 2 * state['given']}"


def calling(child):
    return f"""
        async def work(state):
            return {{"result": (await call_skill({child!r}, {{"given": 4}}))["result"]}}
    """


async def test_parent_holds_no_worker_while_its_children_run(own_stack):
    stack = await own_stack()
    stack.worker("--concurrency", "1")
    child = await stack.publish(DOUBLE)
    run = await stack.run(f"""
        async def work(state):
            calls = [call_skill({child!r}, {{"given": n}}) for n in (1, 2, 2)]
            return {{"result": [output["result"] for output in await asyncio.gather(*calls)]}}
    """)
    assert run.output["result"] == [2, 4, 4]
    assert len(await stack.runs.list(parent=run.id)) == 3


async def test_fan_out_of_children_wakes_the_parent_once(stack):
    child = await stack.publish(DOUBLE)
    run = await stack.run(f"""
        async def one(n):
            return {{"log": [(await call_skill({child!r}, {{"given": n}}))["result"]]}}
        graph = StateGraph(State).add_node(one)
        graph.add_conditional_edges(START, lambda state: [Send("one", n) for n in range(40)])
    """)
    assert run.output["log"] == [2 * n for n in range(40)]
    statuses = [event.data["status"] for event in await stack.events(run, "status")]
    assert statuses.count("running") == 2


async def test_child_runs_as_the_parents_user_and_groups(stack):
    child = await stack.publish("def work(state): return {'result': vars(current_run())}")
    run = await stack.run(calling(child), user="u1", groups=["ops"])
    assert (run.output["result"]["user"], run.output["result"]["groups"]) == ("u1", ["ops"])


async def test_descendants_question_is_shown_and_answered_through_the_parent(stack):
    grandchild = await stack.publish("def work(state): return {'result': ask('Sure?')}")
    run = await stack.run(calling(await stack.publish(calling(grandchild))))
    assert (run.waiting_on, [question.value for question in run.questions]) == ("person", ["Sure?"])
    assert (await stack.runs.get(run.questions[0].run)).skill == grandchild
    assert (await stack.answer(run, "yes")).output["result"] == "yes"


async def test_cancelling_cascades(stack):
    grandchild = await stack.publish("async def work(state): await gate()")
    run = await stack.submit(calling(await stack.publish(calling(grandchild))))
    await stack.marked("gate")
    await stack.runs.cancel(run.id)
    assert [run.status for run in await stack.runs.list()] == ["cancelled"] * 3


async def test_cancelled_child_fails_its_parent(stack):
    run = await stack.run(calling(await stack.publish("def work(state): ask('?')")))
    await stack.runs.cancel(run.questions[0].run)
    assert "was cancelled" in (await stack.wait(run)).error


async def test_retrying_the_parent_retries_its_failed_child_from_where_it_failed(stack):
    child = await stack.publish("""
        def first(state): mark("first")
        def second(state):
            mark("second")
            return {"result": 1 / (times_marked("second") - 1)}
    """)
    run = await stack.run(calling(child))
    assert "ZeroDivisionError" in run.error
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.output["result"], stack.marks) == (1, ["first", "second", "second"])


async def test_parent_may_catch_a_childs_failure(stack):
    run = await stack.run("""
        async def work(state):
            try: await call_skill("no-such-skill", {})
            except StepwellError as error: return {"result": str(error)}
    """)
    assert "There is no skill 'no-such-skill'" in run.output["result"]


async def test_skill_that_calls_itself_without_end_is_stopped(stack):
    run = await stack.run("async def work(state): await call_skill(current_run().skill, {})")
    assert "32 deep" in run.error
    assert len(await stack.runs.list()) == 33


async def test_child_is_submitted_once_though_the_parent_is_replayed(own_stack):
    stack = await own_stack()
    stack.worker()
    child = await stack.publish("def work(state): mark('child')")
    run = await stack.submit(
        f"async def work(state): await call_skill({child!r}, {{}}), await gate()"
    )
    (await stack.worker_at("gate")).kill()
    stack.open()
    stack.worker()
    await until(lambda: stack.marks.count("gate") == 2)
    assert ((await stack.wait(run)).status, stack.marks.count("child")) == ("succeeded", 1)


async def test_cancelling_reaches_the_children_of_a_child_that_failed(stack):
    slow = await stack.publish("def work(state): pause_for(3600)")
    child = await stack.publish(f"""
        async def work(state):
            await asyncio.gather(call_skill("no-such-skill", {{}}), call_skill({slow!r}, {{}}))
    """)
    run = await stack.run(f"""
        async def work(state):
            try: await call_skill({child!r}, {{}})
            except StepwellError: ask("Go on?")
    """)
    await stack.runs.cancel(run.id)
    assert [run.status for run in await stack.runs.list()] == ["cancelled", "failed", "cancelled"]


@pytest.mark.parametrize(
    ("answers", "result", "children"),
    [
        ([{"action": "done"}], 2, 1),
        ([{"action": "done", "result": {"result": "by hand"}}], "by hand", 1),
        ([{"action": "fail"}], None, 1),
        ([{"action": "retry"}, {"action": "done"}], 6, 2),
    ],
)
async def test_replay_with_other_input_asks_before_it_submits_another_child(
    stack, answers, result, children
):
    child = await stack.publish(DOUBLE)
    run = await stack.run(f"""
        async def work(state):
            mark("round")
            return await call_skill({child!r}, {{"given": times_marked("round")}})
    """)
    for answer in answers:
        assert [question.kind for question in run.questions] == ["unknown_outcome"]
        run = await stack.answer(run, answer)
    assert (run.output or {}).get("result") == result
    assert len(await stack.runs.list(parent=run.id)) == children
