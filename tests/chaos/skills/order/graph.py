"""Takes the steps that the job names, and logs what each one gave on the thread."""

import asyncio
import json
import operator
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import RetryPolicy, Send

from stepwell import ask, call_skill, pause_for, remember, workspace
from tests.chaos.acts import fail_until_mended, scan_of
from tests.chaos.bank import mishaps
from tests.chaos.ledger import note
from tests.chaos.signals import collect
from tests.chaos.world import book, pay, post, transfer


def extend(jobs, batches):
    return [*jobs, *(job for batch in batches for job in batch)]


class Result(TypedDict):
    jobs: Annotated[list, DeltaChannel(extend)]
    log: Annotated[list, operator.add]


class State(Result):
    steps: list[str]
    seconds: float
    loss: str
    scanned: str


def named(state, step):
    return f"{state['jobs'][-1]}/{step}"


async def reserve(state):
    name = named(state, "reserve")
    return {"log": [[name, await book(name, state["seconds"])]]}


async def charge(state):
    name = named(state, "charge")
    log = [[name, await pay(name, state["seconds"])]]
    for question in ("approve", "confirm") if "ask" in state["steps"] else ():
        log.append([named(state, question), ask(named(state, question), schema=str)])
    return {"log": log}


async def keep(state):
    if "remember" in state["steps"]:
        await remember(f"Order {state['jobs'][-1]} was charged", kind="episode")
    if "pause" in state["steps"]:
        pause_for(4 * state["seconds"])
    return {"log": collect(state["jobs"][-1]) if "signal" in state["steps"] else []}


def to_boxes(state):
    boxes = range(3 if "send" in state["steps"] else 0)
    sends = [Send("pack", (named(state, f"box{box}"), state["seconds"])) for box in boxes]
    return sends or "ship"


def pack(box):
    name, seconds = box
    note("stepped", name)
    return {"log": [[name, post(name, seconds)]]}


async def ship(state):
    names = [named(state, "parcel"), named(state, "letter")] if "child" in state["steps"] else []
    calls = [call_skill("parcel", {"name": name, "seconds": state["seconds"]}) for name in names]
    return {"log": [entry for log in await asyncio.gather(*calls) for entry in log]}


async def file(state):
    """A replay must neither double the line nor lose it."""
    job, folder = state["jobs"][-1], workspace()
    with (folder / "orders.txt").open("a") as orders:
        orders.write((folder / "in" / job).read_text())
    receipt = await pay(name := named(state, "stamp"), state["seconds"])
    (folder / "out").mkdir(exist_ok=True)
    (folder / "out" / job).write_text(receipt)
    return {"log": [[name, receipt]]}


async def scan(state):
    return {"scanned": scan_of(state["jobs"][-1])}


async def fail(state):
    """Only the journal has the receipt, so a retry needs that back from the archive."""
    receipt = await pay(name := named(state, "fee"), state["seconds"])
    fail_until_mended(state["jobs"][-1])
    return {"log": [[name, receipt]]}


async def lose(state):
    transfers = {named(state, each): fates for each, fates in mishaps(state["loss"]).items()}
    return {"log": [[name, await transfer(name, fates)] for name, fates in transfers.items()]}


async def agent(state):
    """Logs each reply, and each tool's result under the call whose id it bears."""
    request = {"role": "user", "content": json.dumps([state["jobs"][-1], state["seconds"]])}
    messages = (await call_skill("clerk", {"messages": [request]}))["messages"]
    results = {
        each["tool_call_id"]: each["content"] if each["status"] == "success" else "rejected"
        for each in messages
        if each["type"] == "tool"
    }
    log = []
    for turn, reply in enumerate(each for each in messages if each["type"] == "ai"):
        log.append([named(state, f"reply-{turn}"), reply["content"]])
        log += [[call["args"]["name"], results[call["id"]]] for call in reply["tool_calls"]]
    return {"log": log}


def to_first_of(*steps):
    return lambda state: next((step for step in steps if step in state["steps"]), END)


graph = StateGraph(State, output_schema=Result).add_sequence([reserve, charge, keep])
graph.add_node(pack).add_node(ship).add_conditional_edges("keep", to_boxes)
graph.add_edge(START, "reserve").add_edge("pack", "ship")
graph.add_node(lose, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False)).add_node(agent)
graph.add_node(file).add_node(scan).add_node(fail)
optional = ["file", "scan", "lose", "agent", "fail"]
for at, step in enumerate(["ship", *optional[:-1]]):
    graph.add_conditional_edges(step, to_first_of(*optional[at:]))
