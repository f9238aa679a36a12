"""An answer reaches the question that was shown, and no other."""

import asyncio

import pytest

from stepwell import ConflictError, InvalidInputError

TOOL_CALLS = """
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode

@effect
async def act(name): mark(name)

async def approved(name, delay):
    await asyncio.sleep(delay)
    if ask(f"Run {name}?", schema=bool):
        await act(name)
    return "ok"

@tool
async def a():
    "A."
    return await approved("A", 0.05)

@tool
async def b():
    "B."
    return await approved("B", 0)

def model(state):
    calls = [{"name": name, "args": {}, "id": name} for name in "ab"]
    return {"messages": [AIMessage("", tool_calls=calls)]}

graph = StateGraph(MessagesState).add_sequence([model, ("tools", ToolNode([a, b]))])
graph.add_edge(START, "model")
"""


async def test_two_tool_calls_that_need_approval_get_their_own_answers(stack):
    run = await stack.run(TOOL_CALLS, input={"messages": []})
    while run.questions:
        question = run.questions[0]
        run = await stack.answer(run, question.value == "Run A?", question=question.id)
    assert (run.status, stack.marks) == ("succeeded", ["A"])
    asked = [event.data["value"] for event in await stack.events(run, "question")]
    assert sorted(asked) == ["Run A?", "Run B?"]


@pytest.mark.parametrize("pause", ["ask", "interrupt"])
async def test_step_that_asks_twice_runs_its_effect_once(stack, pause):
    run = await stack.run(f"""
        @effect
        def reserve(): mark("reserve")
        def work(state):
            reserve()
            return {{"result": [{pause}("colour?"), {pause}("size?")]}}
    """)
    assert [question.value for question in run.questions] == ["colour?"]
    run = await stack.answer(run, "red")
    assert [question.value for question in run.questions] == ["size?"]
    run = await stack.answer(run, None)
    assert (run.output["result"], stack.marks) == (["red", None], ["reserve"])


@pytest.mark.parametrize("pause", ["ask", "interrupt"])
async def test_parallel_questions_are_answered_in_any_order(stack, pause):
    run = await stack.run(f"""
        def one(n): return {{"log": [[n, {pause}(n)]]}}
        graph = StateGraph(State).add_node(one)
        graph.add_conditional_edges(START, lambda state: [Send("one", n) for n in range(4)])
    """)
    with pytest.raises(InvalidInputError, match="4 open questions"):
        await stack.runs.resume(run.id, 0)
    for question in reversed(run.questions):
        await stack.runs.resume(run.id, question.value * 10, question=question.id)
    run = await stack.wait(run)
    assert sorted(run.output["log"]) == [[n, n * 10] for n in range(4)]


@pytest.mark.parametrize("pause", ["ask", "interrupt"])
async def test_same_answer_sent_twice_at_once_is_accepted_once(stack, pause):
    run = await stack.run(f"def work(state): {pause}('first?'), {pause}('second?')")
    results = await asyncio.gather(
        *(stack.runs.resume(run.id, True) for _ in range(2)), return_exceptions=True
    )
    assert sorted(isinstance(result, ConflictError) for result in results) == [False, True]
    assert [question.value for question in (await stack.wait(run)).questions] == ["second?"]
    with pytest.raises(ConflictError, match="is not open"):
        await stack.runs.resume(run.id, True, question=run.questions[0].id)


@pytest.mark.parametrize("pause", ["ask", "interrupt"])
async def test_answer_does_not_reach_the_next_question_after_a_crash(own_stack, pause):
    stack = await own_stack()
    stack.worker()
    run = await stack.run(f"""
        async def work(state):
            {pause}("first?")
            await gate()
            {pause}("second?")
    """)
    await stack.runs.resume(run.id, True)
    (await stack.worker_at("gate")).kill()
    stack.open()
    stack.worker()
    assert [question.value for question in (await stack.wait(run)).questions] == ["second?"]


async def test_answer_to_a_question_that_has_changed_is_not_used(stack):
    run = await stack.run("""
        def work(state):
            mark("look")
            return {"result": ask(f"Pay {10 if times_marked('look') == 1 else 9000}?")}
    """)
    run = await stack.answer(run, True)
    assert [question.value for question in run.questions] == ["Pay 9000?"]


@pytest.mark.parametrize(
    ("call", "wrong", "right"),
    [
        ("ask('?', schema=bool)", "yes", True),
        ("ask('?', schema={'enum': ['a', 'b']})", "c", "a"),
        ("ask('?', schema=Amount).cents", {"cents": "many"}, {"cents": 5}),
        ("interrupt('?', response_schema=int)", 1.5, 2),
    ],
)
async def test_answer_that_does_not_fit_is_refused_and_the_question_stays(
    stack, call, wrong, right
):
    run = await stack.run(f"""
        from pydantic import BaseModel
        class Amount(BaseModel):
            cents: int
        def work(state): return {{"result": {call}}}
    """)
    with pytest.raises(InvalidInputError, match="does not fit"):
        await stack.runs.resume(run.id, wrong)
    assert await stack.runs.get(run.id) == run
    assert (await stack.answer(run, right)).output["result"] in (right, 5)


@pytest.mark.parametrize("call", ["ask('?', schema=Even)", "interrupt('?', response_schema=Even)"])
async def test_answer_that_only_a_validator_refuses_is_asked_for_again(stack, call):
    run = await stack.run(f"""
        from pydantic import AfterValidator
        def even(n):
            assert n % 2 == 0
            return n
        Even = Annotated[int, AfterValidator(even)]
        def work(state): return {{"result": {call}}}
    """)
    run = await stack.answer(run, 3)
    assert len(run.questions) == 1
    assert (await stack.answer(run, 4)).output["result"] == 4


async def test_who_answered_is_recorded(stack):
    run = await stack.run("def work(state): ask('Refund?')")
    await stack.answer(run, True, by="approver-1")
    (answer,) = (await stack.runs.trace(run.id)).answers
    assert (answer.question, answer.value, answer.by) == ("Refund?", True, "approver-1")


async def test_waiting_run_holds_no_worker_and_another_resumes_it(own_stack):
    stack = await own_stack()
    first = stack.worker("--concurrency", "1")
    skill = await stack.publish("def work(state): return {'result': ask('?')}")
    runs = [await stack.wait(await stack.runs.submit(skill)) for _ in range(3)]
    assert [(run.status, run.waiting_on) for run in runs] == [("waiting", "person")] * 3
    first.kill()
    stack.worker()
    assert (await stack.answer(runs[0], 7)).output["result"] == 7


@pytest.mark.parametrize("pause", ["ask('?')", "pause_for(60)"])
async def test_step_that_swallows_a_pause_fails(stack, pause):
    run = await stack.run(f"""
        def work(state):
            try: {pause}
            except BaseException: pass
    """)
    assert "caught a pause and went on" in run.error


async def test_handler_that_catches_a_pause_cannot_run_a_compensating_effect(stack):
    run = await stack.run("""
        @effect
        def undo(): mark("undo")
        def work(state):
            try: ask("?")
            except BaseException:
                undo()
                raise
    """)
    assert (run.waiting_on, stack.marks) == ("person", [])


async def test_question_in_a_task_group_pauses_the_step(stack):
    run = await stack.run("""
        async def asking(): return ask("?")
        async def work(state):
            async with asyncio.TaskGroup() as group:
                answer = group.create_task(asking())
            return {"result": answer.result()}
    """)
    assert (await stack.answer(run, 1)).output["result"] == 1


async def test_run_without_a_question_refuses_an_answer(stack):
    run = await stack.run("def work(state): pass")
    with pytest.raises(ConflictError, match="no open question: its status is succeeded"):
        await stack.runs.resume(run.id, True)
