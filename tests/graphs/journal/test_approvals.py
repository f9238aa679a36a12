"""An answer or a breakpoint is never passed by another answer, a timer, a takeover or an edit."""

import pytest

from tests.support.deployment import until
from tests.support.streams import new_thread

DONE, RETRY = {"action": "done"}, {"action": "retry"}

REFUNDS = """
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
@tool
{kind} refund(euros: int):
    "Refund."
    {sleep}(0.2 * ((euros == 5) == bool(times_marked("asked"))))
    mark("asked") if euros == 5000 else None
    if interrupt({question}): mark(f"paid {{euros}}")
    return "ok"
def model(state):
    calls = [{{"name": "refund", "args": {{"euros": n}}, "id": str(n)}} for n in (5, 5000)]
    return {{"messages": [AIMessage("", tool_calls=calls)]}}
graph = StateGraph(MessagesState).add_sequence([model, ("tools", ToolNode([refund]))])
graph.add_edge(START, "model")
"""


@pytest.mark.parametrize("question", ['f"Refund {euros}?"', '"Refund?"'])
@pytest.mark.parametrize(
    ("kind", "sleep"), [("def", "time.sleep"), ("async def", "await asyncio.sleep")]
)
async def test_each_tools_interrupt_gets_its_own_answer(stack, kind, sleep, question):
    source = REFUNDS.format(kind=kind, sleep=sleep, question=question)
    run = await stack.answer(await stack.run(source, input={"messages": []}), True)
    assert [mark for mark in stack.marks if "paid" in mark] == ["paid 5"]
    assert (await stack.answer(run, False)).status == "succeeded"
    assert [mark for mark in stack.marks if "paid" in mark] == ["paid 5"]


def test_answer_to_an_interrupt_that_has_changed_is_not_used(play):
    source = """
        def work(state):
            mark("look")
            return {"result": interrupt(f"Pay {10 if times_marked('look') == 1 else 9000}?")}
    """
    assert [question.value for question in play(source, answers=[True]).questions] == ["Pay 9000?"]
    assert play(source, answers=[True, False]).output["result"] is False


def test_interrupt_that_changes_on_every_replay_is_put_to_a_person(play):
    source = """
        def work(state): return {"result": [interrupt([n, time.time_ns()]) for n in range(2)]}
    """
    assert play(source, answers=["a", "b"]).kinds == ["unknown_outcome"]
    assert play(source, answers=["a", "b", RETRY]).kinds == ["interrupt"]
    assert play(source, answers=["a", "b", DONE, "c", "d", DONE]).output["result"] == ["b", "d"]


def test_step_that_catches_its_interrupt_neither_acts_nor_goes_on(play):
    played = play("""
        @effect
        def pay(): mark("paid")
        def work(state):
            try: interrupt("Pay?")
            except Exception: pass
            try: pay()
            except Exception: pass
    """)
    assert (played.kinds, played.marks) == (["interrupt"], [])


def test_graph_with_a_thread_of_its_own_is_answered_by_its_caller(play):
    played = play("""
        from langgraph.checkpoint.memory import InMemorySaver
        def check(given): return {"result": interrupt("Go on?")}
        def work(state):
            own = StateGraph(State).add_node(check).add_edge(START, "check")
            own = own.compile(InMemorySaver())
            config = {"configurable": {"thread_id": "own"}}
            own.invoke({}, config)
            return own.invoke(Command(resume="by code"), config)
    """)
    assert played.output["result"] == "by code"


async def test_retry_asks_again_for_an_answer_that_the_step_could_not_read(stack):
    run = await stack.run('def work(state): return {"result": interrupt("go?")["ok"]}')
    failed = await stack.answer(run, True)
    run = await stack.wait(await stack.runs.retry(failed.id))
    assert (await stack.answer(run, {"ok": 1})).output["result"] == 1


def guarded(stop, node="inner", sibling="interrupt('Colour?')", options=""):
    return f"""
        def check(given): mark("check")
        def pay(given): mark("pay")
        inner = StateGraph(State).add_sequence([check, pay]).add_edge(START, "check")
        inner = inner.compile({stop}{options})
        def other(given): return {{"log": [{sibling}]}}
        graph = StateGraph(State).add_node("inner", {node}).add_node(other)
        graph.add_edge(START, "inner").add_edge(START, "other")
    """


BEFORE, AFTER = "interrupt_before=['pay']", "interrupt_after=['check']"


@pytest.mark.parametrize("stop", [BEFORE, AFTER])
@pytest.mark.parametrize(
    ("node", "options"),
    [("inner", ""), ("lambda s: inner.invoke(s)", ""), ("inner", ", checkpointer=False")],
)
async def test_subgraphs_breakpoint_is_a_question_of_its_own(stack, stop, node, options):
    run = await stack.run(guarded(stop, node, options=options))
    by_kind = {question.kind: question for question in run.questions}
    assert by_kind["breakpoint"].value == {"next": ["pay"]}
    run = await stack.answer(run, "red", question=by_kind["interrupt"].id)
    assert (run.questions, "pay" in stack.marks) == ([by_kind["breakpoint"]], False)
    assert ((await stack.answer(run, None)).status, stack.marks.count("pay")) == ("succeeded", 1)


@pytest.mark.parametrize("stop", [BEFORE, AFTER])
async def test_timer_does_not_pass_a_subgraphs_breakpoint(stack, stop):
    run = await stack.run(guarded(stop, sibling="pause_for(0.05) or mark('woke')"))
    await stack.marked("woke")
    run = await stack.wait(run)
    assert ([each.kind for each in run.questions], "pay" in stack.marks) == (["breakpoint"], False)


@pytest.mark.parametrize("stop", [BEFORE, AFTER])
async def test_takeover_does_not_pass_a_subgraphs_breakpoint(own_stack, stop):
    stack = await own_stack()
    stack.worker()
    run = await stack.submit(guarded(stop, sibling="blocking_gate()"))

    async def has_stopped():
        return await stack.events(run, "step_paused")

    await until(has_stopped)
    (await stack.worker_at("gate")).kill()
    stack.open()
    stack.worker()
    run = await stack.wait(run)
    assert ([each.kind for each in run.questions], "pay" in stack.marks) == (["breakpoint"], False)


async def test_answer_through_the_sdk_does_not_pass_a_breakpoint(served):
    skill, sdk = await served.stack.publish(guarded(BEFORE)), await served.sdk()
    thread = await new_thread(sdk)
    await sdk.runs.wait(thread, skill, input={"given": 1})
    await sdk.runs.wait(thread, skill, command={"resume": "red"})
    assert served.stack.marks == ["check"]
    assert (await sdk.runs.wait(thread, skill))["log"] == ["red"]
    assert served.stack.marks == ["check", "pay"]


async def test_fork_with_edits_does_not_pass_a_breakpoint(stack):
    run = await stack.run("""
        def pay(given): return {"result": given["given"]}
        graph = StateGraph(State).add_node(pay).add_edge(START, "pay")
        graph = graph.compile(interrupt_before=["pay"])
    """)
    fork = await stack.wait(await stack.runs.fork(run.id, edits={"given": 9000}))
    assert [question.kind for question in fork.questions] == ["breakpoint"]
    assert (await stack.answer(fork, None)).output["result"] == 9000


def test_answer_about_one_object_does_not_reach_another_that_is_shown_alike(play):
    result = play(
        """
        class Refund:
            def __init__(self, cents): self.cents = cents
        def work(state):
            mark("try")
            cents = 5 if times_marked("try") == 1 else 5000
            if interrupt(Refund(cents)): mark(cents)
        """,
        answers=[True],
    )
    assert (result.kinds, result.marks) == (["interrupt"], ["try", "try"])


def test_breakpoint_of_an_unsaved_subgraph_holds_for_each_input(play):
    result = play(
        """
        def pay(given): mark(given["given"])
        inner = StateGraph(State).add_node(pay).add_edge(START, "pay")
        inner = inner.compile(checkpointer=False, interrupt_before=["pay"])
        def work(state):
            inner.invoke({"given": "B" if times_marked("A") else "A"})
            ask("Go on?")
        """,
        answers=[None, True],
    )
    assert (result.kinds, result.marks) == (["breakpoint"], ["A"])
