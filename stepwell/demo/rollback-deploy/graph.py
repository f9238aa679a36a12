"""The procedure. Which release, at what pace and how far come from knowledge and memory."""

from typing import Any, Literal, NotRequired, TypedDict

from langgraph.errors import NodeError
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from stepwell import Memory, Passage, ask, chat_model, recall_node, remember, retrieve_node

from . import reading, service

Outcome = Literal["healthy", "declined", "escalated", "rolled back"]
Update = dict[str, Any]


class Request(TypedDict):
    url: str
    use_model: NotRequired[bool]


class Result(TypedDict):
    outcome: Outcome
    summary: str
    model_error: NotRequired[str]


class State(Request, Result):
    release: str
    error: str
    instances: list[str]
    on_call: list[Passage]
    changelog: list[Passage]
    preferences: list[Memory]
    target: str
    stages: list[list[str]]
    may_roll_schema_back: bool
    snapshot: str
    conflict: str
    needed_schema: int


async def check_health(state: State) -> Command[Literal["read_on_call"]]:
    health = await service.health(state["url"])
    failing = [name for name, instance in health.items() if instance["error"]]
    if not failing:
        return stop("healthy", "Every instance passes its health check.")
    return Command(update={**health[failing[0]], "instances": failing}, goto="read_on_call")


read_on_call = retrieve_node(
    "operations", query="migration conflict", where={"source": "on-call.md"}, k=1, into="on_call"
)
read_changelog = retrieve_node(
    "operations",
    query=lambda state: f"release {state['release']}",
    where={"source": "changelog.md"},
    scope="documents",
    into="changelog",
)
recall_preference = recall_node(
    query="how to roll back a deploy", kind="preference", k=1, into="preferences"
)


def plan(state: State) -> Command[Literal["approve"]]:
    target = reading.last_good_release(state["changelog"], state["release"])
    if target is None:
        return stop("escalated", f"The changelog has no good release before {state['release']}.")
    update = {
        "target": target,
        "stages": reading.stages(state["instances"], state["preferences"]),
        "may_roll_schema_back": reading.allows_schema_rollback(state["on_call"]),
    }
    return Command(update=update, goto="approve")


def approve(state: State) -> Command[Literal["take_snapshot"]]:
    order = ", then ".join(" and ".join(stage) for stage in state["stages"])
    schema = ", with the schema if need be" if state["may_roll_schema_back"] else ""
    # The run waits here without a worker, for days if it must.
    if not ask(f"Roll back to {state['target']} ({order}){schema}?", schema=bool):
        return stop("declined", "The rollback was not approved, so nothing was changed.")
    return Command(goto="take_snapshot")


async def take_snapshot(state: State) -> Update:
    return {"snapshot": await service.take_snapshot(state["url"])}


async def revert(state: State) -> Command[Literal["revert", "roll_schema_back", "verify"]]:
    """One stage. If the worker dies after `deploy`, the next one finds that call in the journal."""
    stage, *later = state["stages"]
    try:
        await service.deploy(state["url"], state["target"], stage)
    except service.MigrationConflictError as conflict:
        if not state["may_roll_schema_back"] or "conflict" in state:
            return stop("escalated", f"{conflict} A person must decide about the schema.")
        update = {"conflict": str(conflict), "needed_schema": conflict.schema}
        return Command(update=update, goto="roll_schema_back")
    health = await service.health(state["url"])
    if any(health[name]["error"] for name in stage):
        return stop("escalated", f"{state['target']} fails too, on {' and '.join(stage)}.")
    return Command(update={"stages": later}, goto="revert" if later else "verify")


async def roll_schema_back(state: State) -> None:
    await service.migrate(state["url"], state["needed_schema"])


async def verify(state: State) -> Command[Literal["record"]]:
    health = await service.health(state["url"])
    if failing := [name for name, instance in health.items() if instance["error"]]:
        return stop("escalated", f"The health check still fails on {' and '.join(failing)}.")
    summary = f"Rolled back from {state['release']} to {state['target']}."
    return Command(update={"outcome": "rolled back", "summary": summary}, goto="record")


async def record(state: State) -> Command[Literal["summarise"]]:
    """State expires after the run. What should outlast it has to be remembered."""
    await remember(state["summary"], kind="episode")
    return Command(goto="summarise") if state.get("use_model") else Command()


async def summarise(state: State) -> Update:
    facts = [f"The health check failed: {state['error']}.", state["summary"]]
    if "conflict" in state:
        facts.append(f"{state['conflict']} The schema was rolled back, after a snapshot.")
    instruction = "Write a two-sentence incident summary from these facts alone."
    reply = await chat_model().ainvoke([("system", instruction), ("user", "\n".join(facts))])
    return {"summary": reply.text.strip() or state["summary"]}


def keep_plain_summary(state: State, error: NodeError) -> Update:
    """The rollback is done, and a model that fails must not make it look otherwise."""
    return {"model_error": str(error.error)}


def stop(outcome: Outcome, summary: str) -> Command[Any]:
    """With nowhere to go, the run ends."""
    return Command(update={"outcome": outcome, "summary": summary})


graph = StateGraph(State, input_schema=Request, output_schema=Result)
graph.add_node(check_health)
graph.add_node("read_on_call", read_on_call)
graph.add_node("read_changelog", read_changelog)
graph.add_node("recall_preference", recall_preference)
for step in (plan, approve, take_snapshot, revert, roll_schema_back, verify, record):
    graph.add_node(step)
graph.add_node(summarise, timeout=60, error_handler=keep_plain_summary)

# The other steps choose their successor, with a Command.
graph.add_edge(START, "check_health")
graph.add_edge("read_on_call", "read_changelog")
graph.add_edge("read_changelog", "recall_preference")
graph.add_edge("recall_preference", "plan")
graph.add_edge("take_snapshot", "revert")
graph.add_edge("roll_schema_back", "revert")
