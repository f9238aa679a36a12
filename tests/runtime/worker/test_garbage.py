"""A run frees what it used as it goes. Left to the collector, that cost a seventh of its CPU."""

TRACKS = """
import gc
import weakref

from stepwell.graphs.journal.attempt import active

gc.disable()
of_step, of_run = weakref.WeakValueDictionary(), weakref.WeakValueDictionary()

async def left_of(objects):
    give_up = time.monotonic() + 10
    while objects and time.monotonic() < give_up:
        await asyncio.sleep(0.01)
    return sorted(objects)

@effect
def pay():
    return "paid"

async def first(state):
    left = await left_of(of_run)
    await asyncio.to_thread(pay)
    attempt = of_step["attempt"] = active.get()
    host = attempt.host
    of_run.update(host=host, saver=host.checkpointer, events=host.events, loop=attempt.task._loop)
    return {"log": left}

async def second(state):
    return {"log": await left_of(of_step)}
"""


async def test_a_finished_step_and_an_ended_run_are_freed_without_a_collection(own_stack):
    stack = await own_stack()
    stack.worker()
    skill = await stack.publish(TRACKS)
    for _ in range(3):
        run = await stack.wait(await stack.runs.submit(skill))
        assert run.output == {"log": []}
