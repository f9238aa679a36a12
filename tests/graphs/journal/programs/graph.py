"""Runs the program in its input as one step. Calls act on a ledger that Stepwell never reads."""

import asyncio
import json
import os
import random
import uuid
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.tools import tool
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from stepwell import ask, current_run, effect, effect_key


class State(TypedDict):
    part: Any


class DeclinedError(Exception):
    status_code = 402


ERRORS = {"declined": DeclinedError, "refused": ConnectionRefusedError}
ERRORS_AFTER_ACTING = {"lost": ConnectionResetError, "garbled": KeyError}


def ledger():
    return Path(os.environ["PROBE_FOLDER"], f"ledger-{current_run().id}")


def note(*line):
    with ledger().open("ab", buffering=0) as file:
        file.write(json.dumps(line).encode() + b"\n")


def has(kind, name):
    return ledger().exists() and f'["{kind}", "{name}"' in ledger().read_text()


def act(name, mishap):
    """A mishap comes once, so a call that is wrongly made again goes through."""
    is_first = not has("tried", name)
    note("tried", name)
    if is_first and mishap in ERRORS:
        raise ERRORS[mishap](name)
    note("acted", name, receipt := uuid.uuid4().hex[:8])
    if is_first and mishap in ERRORS_AFTER_ACTING:
        raise ERRORS_AFTER_ACTING[mishap](name)
    return receipt


async def slowly(name, mishap):
    await dawdle()
    receipt = act(name, mishap)
    await dawdle()
    return receipt


async def dawdle():
    """Unseeded, so that each replay has its own order."""
    await asyncio.sleep(random.random() / 20)


@effect
async def pay(name, mishap):
    note("keyed", effect_key(), name)
    return await slowly(name, mishap)


@effect
def post(name, mishap):
    note("keyed", effect_key(), name)
    return act(name, mishap)


class Account:
    def __init__(self, name, mishap):
        self._name, self._mishap, self.charges = name, mishap, 0

    @effect
    async def charge(self, cents):
        note("keyed", effect_key(), self._name)
        self.charges += 1
        return await slowly(self._name, self._mishap)


def closure(name, mishap):
    @effect
    async def send():
        note("keyed", effect_key(), name)
        return await slowly(name, mishap)

    return send()


@tool
async def book(name: str, mishap: str) -> str:
    """Book."""
    return await slowly(name, mishap)


@tool
def mail(name: str, mishap: str) -> str:
    """Mail."""
    return act(name, mishap)


async def as_a_model_would(name, mishap):
    arguments = {"name": name, "mishap": mishap}
    call = {"type": "tool_call", "id": uuid.uuid4().hex, "name": "mail", "args": arguments}
    result = await mail.ainvoke(call)
    assert result.tool_call_id == call["id"]
    return result.content


async def sync_effect(name, mishap):
    return post(name, mishap)


CALLS = {
    "effect": pay,
    "sync effect": sync_effect,
    "method": lambda name, mishap: Account(name, mishap).charge(500),
    "closure": closure,
    "tool": lambda name, mishap: book.ainvoke({"name": name, "mishap": mishap}),
    "tool call": as_a_model_would,
}


async def work(state):
    await run(state["part"])


@task
async def as_task(part):
    await run(part)


@tool
async def as_tool(part: list) -> str:
    """Do a part."""
    await run(part)
    return "done"


graph = StateGraph(State).add_node(work).add_edge(START, "work")
saved, unsaved = graph.compile(), graph.compile(checkpointer=False)

NESTS = {
    "task": as_task,
    "subgraph": lambda part: saved.ainvoke({"part": part}),
    "unsaved subgraph": lambda part: unsaved.ainvoke({"part": part}),
    "outer tool": lambda part: as_tool.ainvoke({"part": part}),
}


async def branch(part):
    await dawdle()
    await run(part)


async def run(part):
    match part:
        case ["call", kind, name, mishap]:
            note("got", name, await CALLS[kind](name, mishap))
        case ["fallback", kind, name]:
            try:
                await run(["call", kind, f"{name}-card", "declined"])
            except DeclinedError:
                await run(["call", kind, f"{name}-wallet", ""])
        case ["question", kind, name]:
            note("heard", name, (ask if kind == "ask" else interrupt)(name))
        case ["bug", name] if not has("failed", name):
            note("failed", name)
            raise RuntimeError(name)
        case ["nest", kind, inner]:
            await NESTS[kind](inner)
        case ["race", *parts]:
            await asyncio.gather(*map(branch, parts))
        case ["sequence", *parts] | ["unpaid", *parts]:
            for each in parts:
                if not (part[0] == "unpaid" and has("acted", each[0])):
                    await run(each[1] if part[0] == "unpaid" else each)
