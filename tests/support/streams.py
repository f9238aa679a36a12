"""Skills for the tests of LangGraph's API, and ways to read what they stream."""

import re
from textwrap import dedent

from tests.support.deployment import skill_source

ASKS = """
    def before(state):
        mark("before")
        return {"log": ["before"]}
    def review(state):
        return {"result": interrupt({"approve": state.get("given")}), "log": ["review"]}
"""

GATED = """
    def first(state):
        return {"log": [state["given"]]}
    async def second(state):
        if state["given"] == "slow":
            await gate()
        return {"result": state["given"]}
"""

CHAT = dedent('''
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AIMessageChunk
    from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
    from langchain_core.tools import tool
    from langgraph.config import get_stream_writer
    from langgraph.graph import MessagesState
    from langgraph.prebuilt import ToolNode

    class Scripted(BaseChatModel):
        """Calls `add` for a person, and then says what came of it."""
        _llm_type = property(lambda self: "scripted")

        def _pieces(self, messages):
            if messages[-1].type == "tool":
                return [AIMessageChunk(word) for word in ("It ", "is ", messages[-1].text, ".")]
            calls = [{"name": "add", "id": "call-1", "args": ""}, {"args": '{"a": 1'}]
            calls.append({"args": ', "b": 2}'})
            return [AIMessageChunk("", tool_call_chunks=[call | {"index": 0}]) for call in calls]

        def _stream(self, messages, *_, **__):
            yield from (ChatGenerationChunk(message=piece) for piece in self._pieces(messages))

        def _generate(self, messages, *_, **__):
            first, *rest = self._pieces(messages)
            whole = sum(rest, first)
            message = AIMessage(whole.content, tool_calls=whole.tool_calls)
            return ChatResult(generations=[ChatGeneration(message=message)])

    @tool
    def add(a: int, b: int) -> int:
        """Add."""
        get_stream_writer()({"adding": [a, b]})
        return a + b

    async def reply(state):
        get_stream_writer()("thinking")
        return {"messages": [await Scripted().ainvoke(state["messages"])]}

    inner = StateGraph(MessagesState).add_sequence([("tools", ToolNode([add])), ("sum_up", reply)])
    inner = inner.add_edge(START, "tools").compile()
    graph = StateGraph(MessagesState).add_sequence([("plan", reply), ("work", inner)])
    graph.add_edge(START, "plan")
''')
"""Its chat model is scripted."""


def local_graph(source, **options):
    """The same skill, for plain LangGraph in this process."""
    module = {"__name__": "local"}
    exec(skill_source(source), module)
    return module["graph"].compile(**options)


async def collect(stream):
    return [part async for part in stream]


def data_of(parts, event):
    return [part.data for part in parts if part.event == event]


async def new_thread(sdk):
    return (await sdk.threads.create())["thread_id"]


def numbering_ids():
    """Makes a function that replaces each UUID in a text by the order of its first appearance."""
    seen = {}
    pattern = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
    return lambda text: pattern.sub(lambda id: f"#{seen.setdefault(id[0], len(seen))}", text)
