import asyncio
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from stepwell import ask, effect, effect_key

from .ledger import note, noted, overtake
from .parts import call, call_sync, shape


class Account:
    def __init__(self, who):
        self.who = who

    @effect
    async def charge(self, euros):
        return note(self.who)


def charger(who):
    @effect
    async def charge(euros):
        return note(who)

    return charge


@shape
async def methods(state):
    paid = [await Account(who).charge(5) for who in "ab"]
    ask("More?")
    paid.append(await Account("c").charge(5))
    ask("Done?")
    return {"result": paid}


@shape
async def closures(state):
    paid = [await charger(who)(5) for who in "ab"]
    ask("More?")
    paid.append(await charger("c")(5))
    ask("Done?")
    return {"result": paid}


@shape
def identical_calls(state):
    paid = [call_sync("a"), call_sync("a")]
    ask("More?")
    return {"result": [*paid, call_sync("a")]}


@shape
async def identical_calls_old_and_new(state):
    paid = [await call("a"), await call("a")]
    ask("More?")
    paid.append(await call("a"))
    ask("Done?")
    return {"result": paid}


@shape
async def racing_effects(state):
    async def branch(who):
        await overtake(is_first=who == "a")
        return await call(who)

    paid = await asyncio.gather(branch("a"), branch("b"))
    ask("More?")
    paid.append(await call("c"))
    ask("Done?")
    return {"result": paid}


class Order(BaseModel):
    total: Decimal
    due: date


@dataclass
class Shop:
    name: str

    @effect
    async def bill(self, order, config, /, *lines, **labels):
        return note(self.name)


@shape
async def rich_arguments(state, config: RunnableConfig):
    order = Order(total=Decimal("1.10"), due=date(2020, 2, 29))
    paid = await Shop("a").bill(order, config, (1, 2.0), {3: b"x"}, client=object(), tags={"t"})
    ask("More?")
    ask("Done?")
    return {"result": [paid]}


@effect
async def lose_reply(what):
    if (line := note(what)) == what:
        raise TimeoutError
    return line


@shape
async def unknown_outcome_done(state):
    paid = [await call("a"), await lose_reply("b")]
    ask("Done?")
    return {"result": paid}


@shape
async def unknown_outcome_retried(state):
    return await unknown_outcome_done(state)


@shape
async def unknown_outcome_settled(state):
    paid = await lose_reply("a")
    ask("More?")
    return {"result": [paid, await call("b")]}


@effect
async def stamp(label):
    return note("stamp")


async def _stamp_anew():
    # Its first attempt has one argument, and all the others have another.
    paid = await stamp("later" if noted("stamp") else "first")
    ask("More?")
    ask("Done?")
    return {"result": [paid]}


@shape
async def changed_arguments_done(state):
    return await _stamp_anew()


@shape
async def changed_arguments_retried(state):
    return await _stamp_anew()


@shape
async def changed_arguments_settled(state):
    return await _stamp_anew()


@effect(idempotent=True)
async def keyed():
    """Under another key, the other side would take a repeat for a second payment."""
    if not noted(f"key {effect_key()}"):
        note(f"key {effect_key()}")
        raise TimeoutError
    return note("same key")


@shape
async def idempotent_effect(state):
    return {"result": [await keyed()]}


@shape
async def new_effect_overtakes_an_old_one(state):
    async def asking():
        await overtake(is_first=False)
        return await call(ask("Who?"))

    async def paying():
        await overtake(is_first=True)
        return await call("b")

    paid = await asyncio.gather(asking(), paying())
    ask("Done?")
    return {"result": paid}


@shape
async def unknown_outcome_marked_as_failed(state):
    return await unknown_outcome_done(state)
