import asyncio

from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from stepwell import ask

from .ledger import note, overtake
from .parts import builder, call, chain, shape


@task
async def paying_task(what):
    """With no effect inside, so that only its checkpoint keeps it from acting again."""
    return note(what)


@task
def sync_task(what):
    return note(what)


@task
async def asking_task(what):
    return [await call(what), await call(interrupt(f"After {what}?"))]


def pay(state):
    return {"result": [note(state["what"])]}


async def confirm(state):
    return {"result": [*state["result"], await call(interrupt(f"After {state['what']}?"))]}


def ship(state):
    return {"result": [*state["result"], note(f"ship {state['what']}")]}


paying_graph, asking_graph = chain(pay), chain(pay, confirm)
remembering_graph = chain(pay, confirm, checkpointer=True)
stops_before = chain(pay, ship, interrupt_before=["ship"])
stops_after = chain(pay, ship, interrupt_after=["pay"])


async def run(graph, what):
    return (await graph.ainvoke({"what": what}))["result"]


@shape
async def tasks_and_subgraphs_in_sequence(state):
    paid = [await paying_task("a"), *await run(paying_graph, "b"), await paying_task("a")]
    paid += await run(asking_graph, "c")
    paid += [await paying_task("a"), *await run(paying_graph, "b"), *await asking_task("e")]
    ask("Done?")
    return {"result": paid}


@shape
def tasks_and_subgraphs_in_a_sync_step(state):
    paid = [future.result() for future in [sync_task("a"), sync_task("b")]]
    paid += paying_graph.invoke({"what": "c"})["result"]
    paid += paying_graph.invoke({"what": "d"})["result"]
    ask("More?")
    paid += [sync_task("a").result(), *paying_graph.invoke({"what": "c"})["result"]]
    ask("Done?")
    return {"result": paid}


@shape
async def tasks_and_subgraphs_under_gather(state):
    async def branch(who):
        paid = [await paying_task(f"{who}1")]
        await overtake(is_first=who == "a")
        paid += [await paying_task(f"{who}2")]
        return paid + await run(paying_graph, f"{who}3") if who == "a" else paid

    first, second = await asyncio.gather(branch("a"), branch("b"))
    third, fourth = await asyncio.gather(run(paying_graph, "c"), run(paying_graph, "d"))
    ask("More?")
    last = await paying_task("e")
    ask("Done?")
    return {"result": [*first, *second, *third, *fourth, last]}


@shape
async def tasks_waiting_under_gather(state):
    async def branch(who):
        return [*await asking_task(who), await paying_task(f"ship {who}")]

    first, second = await asyncio.gather(branch("a"), branch("b"))
    return {"result": first + second}


@shape
async def subgraphs_waiting_under_gather(state):
    async def branch(who):
        return await run(asking_graph, who) + await run(paying_graph, f"ship {who}")

    first, second = await asyncio.gather(branch("a"), branch("b"))
    return {"result": first + second}


@shape
async def subgraph_with_its_own_checkpoints(state):
    return {"result": await run(remembering_graph, "a") + await run(remembering_graph, "b")}


@shape
async def subgraph_without_checkpoints(state):
    async def charge(state):
        return {"result": [await call(state["what"])]}

    paid = await run(chain(charge, checkpointer=False), "a") + await run(asking_graph, "b")
    ask("Done?")
    return {"result": paid}


@entrypoint()
async def workflow(what):
    return [await paying_task(what), await call(interrupt("First?")), *await asking_task("c")]


@shape
async def entrypoint_in_a_step(state):
    return {"result": await workflow.ainvoke("a")}


def sibling(state):
    ask("Other?")


def nodes(name, *steps):
    """Steps of the top graph, side by side."""
    builder.add_node(name, lambda _: {"what": "a"})
    for at, step in enumerate(steps):
        builder.add_node(f"{name}_{at}", step).add_edge(name, f"{name}_{at}")


nodes("subgraph_as_a_node", asking_graph)
nodes("breakpoint_before_in_a_node", stops_before)
nodes("breakpoint_after_in_a_node", stops_after)
nodes("breakpoint_before_beside_a_question", stops_before, sibling)
nodes("breakpoint_after_beside_a_question", stops_after, sibling)
nodes("breakpoint_already_passed", chain(pay, confirm, interrupt_before=["confirm"]))


@shape
async def breakpoint_before_in_a_called_subgraph(state):
    return await stops_before.ainvoke({"what": "a"})


@shape
async def breakpoint_before_behind_a_helper(state):
    """LangGraph cannot see from the step's code that it has a subgraph."""
    graph = chain(pay, ship, interrupt_before=["ship"])
    return {"result": await run(graph, "a")}


@shape
async def breakpoint_before_in_a_second_subgraph(state):
    first = await stops_before.ainvoke({"what": "a"})
    second = await stops_before.ainvoke({"what": "b"})
    return {"result": first["result"] + second["result"]}
