"""A run frees what it used as it goes. Left to the collector, that cost a seventh of its CPU."""

TRACKS = """
import gc
import weakref

from stepwell.graphs.journal.attempt import active

gc.disable()
earlier = []

async def first(state):
    attempt = active.get()
    alive = [type(each()).__name__ for each in earlier if each() is not None]
    host, graph_loop = attempt.host, attempt.task._loop
    earlier[:] = map(weakref.ref, (attempt, host, host.checkpointer, host.events, graph_loop))
    return {"result": alive}

async def second(state):
    return {"result": [*state["result"], *["the first step"] * (earlier[0]() is not None)]}
"""


async def test_a_finished_step_and_an_ended_run_are_freed_without_a_collection(own_stack):
    stack = await own_stack()
    stack.worker()
    skill = await stack.publish(TRACKS)
    for _ in range(3):
        run = await stack.wait(await stack.runs.submit(skill))
        assert run.output["result"] == []
