import time

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import interrupt

from stepwell import ask, effect

from .effects import lose_reply
from .ledger import Scripted, calling, is_upgraded, note, overtake
from .nested import asking_graph, paying_task
from .parts import builder, call, call_sync, shape


@tool
def plain(what: str):
    """Act with no effect around it."""
    return note(what)


@tool
@effect
def marked(what: str, runtime: ToolRuntime):
    """Be an effect."""
    return note(what)


@tool
async def paying(what: str):
    """Call an effect."""
    return await call(what)


@tool
def asking(what: str):
    """Call an effect on either side of a question."""
    paid = call_sync(what)
    if not is_upgraded():  # Release 0.1.0 showed whichever thread's question came first.
        time.sleep(0.1 * "abc".index(what))
    return f"{paid}, {call_sync(ask(f'After {what}?'))}"


@tool
async def refunding(what: str):
    """Call an effect if a person agrees."""
    await overtake(is_first=what == "5")
    return await call(what) if interrupt(f"Refund {what}?") else "declined"


@tool
async def confirming(what: str):
    """Ask the same question whatever the argument."""
    return await call(what) if ask("Sure?") else "declined"


@tool
async def confirming_by_interrupt(what: str):
    """Ask the same question whatever the argument."""
    return await call(what) if interrupt("Sure?") else "declined"


@tool
async def losing(what: str):
    """Call an effect whose first reply is lost."""
    return await lose_reply(what)


@tool
async def delegating(what: str):
    """Call a task, and a subgraph that waits."""
    paid = [
        await paying_task(f"task {what}"),
        *(await asking_graph.ainvoke({"what": what}))["result"],
    ]
    return ", ".join(paid)


def tool_node(name, *calls):
    """One `ToolNode` of the top graph makes all these calls."""

    def collect(state):
        return {"result": ", ".join(each.text for each in state["messages"][1:]).split(", ")}

    message = calling(*((each.name, what) for each, what in calls))
    builder.add_sequence(
        [
            (name, lambda _: {"messages": [message.model_copy()]}),
            (f"{name}_tools", ToolNode([each for each, _ in calls])),
            (f"{name}_results", collect),
        ]
    )


tool_node("effects_and_asks_in_tools", (asking, "a"), (asking, "b"), (marked, "c"), (paying, "d"))
tool_node("interrupts_in_two_tools", (refunding, "5"), (refunding, "5000"))
tool_node("interrupts_in_two_tools_one_answered", (refunding, "5"), (refunding, "5000"))
tool_node("subgraph_in_a_tool", (delegating, "a"))
tool_node("subgraphs_in_two_tools", (delegating, "a"), (delegating, "b"))
tool_node("unknown_outcome_in_a_tool", (losing, "a"), (asking, "b"))
tool_node("plain_tool_beside_a_question", (plain, "a"), (asking, "b"), (asking, "c"))


async def use(each, what):
    """As an agent would, which does not show a tool what the step holds."""
    done = await ToolNode([each]).ainvoke({"messages": [calling((each.name, what))]})
    return done["messages"][0].text


@shape
async def effect_in_a_tool_then_in_the_step(state):
    paid = [await use(paying, "a")]
    ask("More?")
    ask("Done?")
    return {"result": [*paid, await call("b")]}


@shape
async def identical_effect_in_a_tool_then_in_the_step(state):
    paid = [await use(paying, "a")]
    ask("More?")
    ask("Done?")
    return {"result": [*paid, await call("a")]}


@shape
async def same_ask_in_two_tools(state):
    return {"result": [await use(confirming, "5"), await use(confirming, "5000")]}


@shape
async def same_interrupt_in_two_tools(state):
    return {"result": [await use(confirming_by_interrupt, what) for what in ("5", "5000")]}


@shape
async def same_ask_in_a_tool_then_in_the_step(state):
    paid = await use(confirming, "5")
    return {"result": [paid, await call("5000") if ask("Sure?") else "declined"]}


@shape
async def tool_invoked_by_the_step(state):
    paid = await asking.ainvoke({"what": "a"})
    ask("Done?")
    return {"result": paid.split(", ")}


@shape
async def agent_made_in_the_step(state):
    replies = [calling(("plain", "a")), calling(("asking", "b")), calling(("asking", "c"))]
    agent = create_agent(Scripted(replies=replies), [plain, asking])
    done = await agent.ainvoke({"messages": "Go"})
    return {"result": done["messages"][-1].text.split(", ")}
