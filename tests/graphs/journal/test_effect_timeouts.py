"""An effect that timed out may have taken place, whoever handles the timeout."""

import pytest

SLOW = """
@effect
async def charge():
    await gate()
async def pay(given): await charge()
def undo(given): mark("undo")
"""
HANDLED = """
graph = StateGraph(State).add_node(pay, timeout={}, error_handler=undo).add_edge(START, "pay")
"""
CAUGHT = """
async def work(state):
    try: await asyncio.wait_for(charge(), 1)
    except TimeoutError: return {"result": "unpaid"}
"""
CAUGHT_TASK = """
@entrypoint()
async def graph(given):
    try: await task(timeout=1)(pay)({})
    except Exception as error:
        if "Timeout" not in type(error).__name__: raise
        mark("undo")
"""


@pytest.mark.parametrize(
    ("graph", "manifest"),
    [
        (HANDLED.format(1), ""),
        (HANDLED.format(None), "step_timeout = 1"),
        (CAUGHT, ""),
        (CAUGHT_TASK, ""),
    ],
    ids=["node's timeout", "step_timeout", "wait_for", "task's timeout"],
)
async def test_handling_a_timeout_does_not_hide_an_unknown_outcome(stack, graph, manifest):
    run = await stack.run(SLOW + graph, manifest)
    assert [question.kind for question in run.questions] == ["unknown_outcome"]
    run = await stack.answer(run, {"action": "done"})
    assert (run.status, stack.marks) == ("succeeded", ["gate"])
    assert "result" not in (run.output or {})


@pytest.mark.parametrize(
    ("cause", "status", "calls"), [("ReadTimeout", "waiting", 1), ("ConnectTimeout", "failed", 2)]
)
async def test_error_raised_from_a_timeout_counts_as_that_timeout(stack, cause, status, calls):
    source = f"""
        import httpx
        @effect
        def charge():
            mark("charge")
            timeout = httpx.{cause}("slow")
            timeout.__cause__ = TimeoutError()
            raise RuntimeError("the payment failed") from timeout
        def work(state): charge()
    """
    run = await stack.run(source, "retries = 1")
    assert (run.status, len(stack.marks)) == (status, calls)
