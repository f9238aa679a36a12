"""A child in LangGraph's functional form, with one effect of its own and one in a task."""

from langgraph.func import entrypoint, task

from tests.chaos.world import pay


@task
async def carry(name, seconds):
    return await pay(name, seconds)


@entrypoint()
async def graph(parcel: dict):
    label, carriage = f"{parcel['name']}-label", f"{parcel['name']}-carriage"
    return [
        [label, await pay(label, parcel["seconds"])],
        [carriage, await carry(carriage, parcel["seconds"])],
    ]
