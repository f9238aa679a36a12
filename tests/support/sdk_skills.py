"""Skills for the tests of threads and assistants. Each has one name, so that it loads once."""

import pytest
from langgraph_sdk.errors import APIStatusError

SOURCES = {
    "echo": """
        from langgraph.config import get_config
        from langgraph.runtime import Runtime

        class Context(TypedDict, total=False):
            tone: str
            length: int

        def echo(state, runtime: Runtime[Context]):
            if state.get("given") == "fail":
                raise ValueError("as asked")
            seen = {"context": runtime.context, "model": get_config()["configurable"].get("model")}
            return {"result": seen, "log": [state.get("given")]}

        graph = StateGraph(State, context_schema=Context).add_node(echo).add_edge(START, "echo")
    """,
    "pay": """
        @effect
        def charge():
            mark("charged")

        def pay(state):
            charge()
            return {"result": [ask("Send?", schema=bool), state.get("given")], "log": ["pay"]}

        def send(state):
            mark("sent")
            return {"log": ["send"]}
    """,
    "nested": """
        def prepare(state):
            return {"log": ["prepare"]}

        def confirm(state):
            return {"result": [interrupt("Sure?"), state.get("given")]}

        inner = StateGraph(State).add_sequence([prepare, confirm]).add_edge(START, "prepare")
        middle = StateGraph(State).add_node("inner", inner.compile()).add_edge(START, "inner")
        graph = StateGraph(State).add_node("middle", middle.compile()).add_edge(START, "middle")
    """,
    "gated": """
        async def work(state):
            await gate()
    """,
}


async def skill(served, name):
    return await served.stack.publish(SOURCES[name], name=f"sdk-{name}")


async def ran(served, name, input=None, **options):
    """A run of one of these skills that has stopped."""
    run = await served.stack.runs.submit(await skill(served, name), input, **options)
    return await served.stack.wait(run)


async def refused(status, words, request):
    with pytest.raises(APIStatusError) as raised:
        await request
    assert raised.value.status_code == status, raised.value.response.text
    assert words in raised.value.response.json()["detail"]
    return raised.value.response.json()["detail"]
