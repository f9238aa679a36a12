from contextlib import suppress

from langgraph.func import task
from langgraph.types import RetryPolicy, interrupt

from stepwell import SkillError, ask, effect

from .ledger import is_upgraded, note
from .parts import call, chain, shape
from .pauses import child

TWICE = RetryPolicy(max_attempts=2, initial_interval=0.01, jitter=False, retry_on=Exception)


class DeclinedError(Exception):
    pass


@effect
async def decline(what):
    """After the upgrade it would go through, on top of whatever was paid in its place."""
    line = note(what)
    if not is_upgraded():
        raise DeclinedError
    return line


@effect
async def refuse(what):
    """Its error shows that nothing was done."""
    line = note(what)
    if not is_upgraded():
        raise ConnectionRefusedError
    return line


@effect
async def refuse_once(what):
    if (line := note(what)) == what:
        raise ConnectionRefusedError
    return line


async def pay_somehow(by_card):
    try:
        return await by_card("card")
    except (DeclinedError, ConnectionRefusedError, SkillError):
        return await call("wallet")


@shape
async def fallback(state):
    paid = await pay_somehow(decline)
    ask("More?")
    ask("Done?")
    return {"result": [paid]}


@shape(retry_policy=TWICE)
async def fallback_then_a_retry_by_policy(state):
    paid = await pay_somehow(refuse)
    ask("More?")
    return {"result": [paid, await refuse_once("ship")]}


@task(retry_policy=TWICE)
async def pay_and_ask():
    paid = await pay_somehow(refuse)
    ask("More?")
    return [paid, await refuse_once("ship")]


@shape
async def fallback_inside_a_retried_task(state):
    paid = await pay_and_ask()
    ask("Done?")
    return {"result": paid}


@task(retry_policy=TWICE)
async def card_task(what):
    return await refuse(what)


@shape
async def fallback_after_a_retried_task(state):
    paid = await pay_somehow(card_task)
    ask("More?")
    ask("Done?")
    return {"result": [paid]}


@shape
async def own_retry_loop(state):
    with suppress(ConnectionRefusedError):
        await refuse_once("a")
    paid = await refuse_once("a")
    ask("More?")
    ask("Done?")
    return {"result": [paid]}


@shape
async def failed_on_a_refusal(state):
    paid = [await call("a"), await refuse("b")]
    ask("Done?")
    return {"result": paid}


@shape
async def failed_on_another_error(state):
    paid = [await call("a"), await decline("b")]
    ask("Done?")
    return {"result": paid}


@shape(retry_policy=TWICE)
async def failed_after_its_retries(state):
    return {"result": [await call("a"), await refuse("b")]}


@shape
async def failed_inside_a_subgraph(state):
    async def pay(state):
        return {"result": [await call("a"), await card_task("b")]}

    return await chain(pay).ainvoke({})


def fail_until_upgraded():
    if not is_upgraded():
        raise RuntimeError("The step fails on its own.")


@shape
async def failed_after_an_answer(state):
    paid = await call(interrupt("Who?"))
    fail_until_upgraded()
    return {"result": [paid]}


@shape
async def failed_after_a_refusal_and_a_fallback(state):
    paid = await pay_somehow(refuse)
    fail_until_upgraded()
    return {"result": [paid]}


@shape
async def failed_after_a_decline_and_a_fallback(state):
    paid = await pay_somehow(decline)
    fail_until_upgraded()
    return {"result": [paid]}


@shape
async def fallback_then_a_retry_by_an_operator(state):
    paid = await pay_somehow(refuse)
    ask("More?")
    return {"result": [paid, await refuse_once("ship")]}


@shape
async def refused_child(state):
    return {"result": await refuse(state["what"])}


@shape
async def failed_on_a_child(state):
    return {"result": [await call("a"), await child("b", "refused_child")]}


@shape
async def fallback_after_a_child(state):
    paid = await pay_somehow(lambda what: child(what, "refused_child"))
    ask("More?")
    ask("Done?")
    return {"result": [paid]}


@shape
async def failed_on_a_misshapen_answer(state):
    return {"result": [await call(interrupt("Who?")["name"])]}
