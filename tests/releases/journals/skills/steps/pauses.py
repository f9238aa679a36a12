import asyncio
from datetime import date, timedelta
from decimal import Decimal

from langgraph.types import interrupt

from stepwell import ask, call_skill, pause_for

from .ledger import is_upgraded, overtake
from .parts import call, call_sync, shape


@shape
def one_interrupt(state):
    return {"result": [call_sync("a"), call_sync(interrupt("Who?"))]}


@shape
async def second_interrupt(state):
    paid = [await call(interrupt("First?")), await call(interrupt("Second?"))]
    return {"result": [*paid, await call(interrupt("Third?"))]}


@shape
async def same_interrupt_in_a_loop(state):
    return {"result": [await call(interrupt("Who?")) for _ in range(4)]}


@shape
async def interrupt_with_rich_value(state):
    value = {"message": "Who?", "due": date(2020, 2, 29), "rates": {1: (Decimal("1.10"), 2.0)}}
    return {"result": [await call(interrupt(value | {"notes": "Long. " * 20_000}))]}


@shape
async def racing_interrupts(state):
    async def branch(who):
        await overtake(is_first=who == "a")
        return await call(f"{who} {interrupt(f'Pay {who}?')}")

    return {"result": await asyncio.gather(branch("a"), branch("b"))}


@shape
async def same_ask_in_a_loop(state):
    return {"result": [await call(ask("Who?")) for _ in range(4)]}


def _wait(seconds):
    # A timer counts from its first start, so only one that began again would take this long.
    pause_for(timedelta(days=1) if is_upgraded() else seconds)


@shape
async def running_timer(state):
    paid = await call("a")

    async def timed():
        _wait(15)
        return [paid, await call("b")]

    async def asking():
        return [await call(ask("Who?"))]

    first, second = await asyncio.gather(timed(), asking())
    pause_for(0.01)
    ask("Done?")
    return {"result": first + second}


@shape
async def ended_timer(state):
    paid = await call("a")
    _wait(0.01)
    ask("More?")
    pause_for(0.01)
    return {"result": [paid, await call("b")]}


async def child(what, shape="paying_child"):
    return (await call_skill("steps", {"shape": shape, "what": what}))["result"]


@shape
async def paying_child(state):
    return {"result": await call(state["what"])}


@shape
async def asking_child(state):
    return {"result": [await call(state["what"]), await call(ask("Who?"))]}


@shape
async def waiting_child(state):
    paid = [await child("a"), *await child("b", "asking_child"), await child("d")]
    ask("Done?")
    return {"result": paid}


@shape
async def identical_children_old_and_new(state):
    paid = [await child("a")]
    ask("More?")
    return {"result": [*paid, await child("a")]}
