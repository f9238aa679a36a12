"""What a worker that has lost its run can still write to the memory service: nothing."""

import asyncio
import signal

import pytest

from stepwell.graphs.step.store import UserStore
from stepwell.runtime.worker.delivery.host import _extend_lease
from stepwell.runtime.worker.delivery.lease import Holder, Lease
from stepwell.runtime.worker.leases import Held, renew
from tests.support.deployment import until

GRANTS = 'memory = "write"\nknowledge = ["docs"]'

# Only the first worker writes, and it stops itself either before it asks Redis or just after.
FREEZING = """
from stepwell.memory.connection import MemoryConnection

def freeze():
    mark("frozen")
    os.kill(os.getpid(), signal.SIGSTOP)

def freeze_with_permits(count):
    send, waiting, all_here = MemoryConnection.request, [], asyncio.Event()

    async def request(self, path, body=None):
        if isinstance(body, dict) and "permit" in body and not all_here.is_set():
            waiting.append(path)
            if len(waiting) == count:
                freeze()
                all_here.set()
            await all_here.wait()
            try:
                return await send(self, path, body)
            finally:
                mark("answered")
        return await send(self, path, body)

    MemoryConnection.request = request

async def attempt(write):
    try:
        await write
    finally:
        mark("ended")

async def work(state, runtime):
    if times_marked("frozen"):
        return
    writes = [
        remember("Late"),
        remember("Late", group="staff"),
        remember_turns([{"speaker": "ada", "text": "Late"}]),
        runtime.store.aput(("notes",), "late", {"v": "Late"}),
        runtime.store.adelete(("notes",), "kept"),
        retrieve("docs", "Late"),
    ]
    freeze_with_permits(len(writes)) if state["given"] == "with permits" else freeze()
    # Shielded, as code in a thread is: it does not hear that its worker is told to stop.
    await asyncio.shield(asyncio.gather(*map(attempt, writes), return_exceptions=True))
"""


async def held(stack):
    app, store = stack.app, store_of(stack)
    memories = await app.memory.history(user="ada") + await app.memory.history(group="staff")
    return [*memories, *await app.knowledge.misses(), *(it.key for it in await store.asearch(()))]


def store_of(stack):
    return UserStore(stack.backend.memory, stack.tenant, "ada")


@pytest.mark.parametrize(
    ("moment", "meanwhile"),
    [("before asking", "moved on"), ("with permits", "moved on"), ("before asking", "erased")],
)
async def test_a_frozen_worker_that_wakes_writes_nothing(own_stack, memory_url, moment, meanwhile):
    stack = await own_stack(memory_url=memory_url, lease_seconds=1)
    await stack.app.knowledge.ingest([], "docs")
    await store_of(stack).aput(("notes",), "kept", {})
    stack.worker()
    run = await stack.submit(FREEZING, GRANTS, {"given": moment}, user="ada", groups=["staff"])
    frozen = await stack.worker_at("frozen")
    if meanwhile == "erased":
        await stack.app.erase(user="ada")
    else:
        stack.worker()
        assert (await stack.wait(run)).status == "succeeded"

    frozen.send(signal.SIGCONT)

    await stack.marked("ended", 6)
    if moment == "with permits":
        await stack.marked("answered", 6)
    assert await held(stack) == ([] if meanwhile == "erased" else ["kept"])


async def test_an_erase_during_a_runs_hundred_turns_leaves_none(stack):
    source = """
        async def work(state):
            turns = [{"speaker": "ada", "text": f"Turn {n}. " * 20} for n in range(100)]
            sending = asyncio.ensure_future(remember_turns(turns))
            sending.add_done_callback(lambda task: (task.exception(), mark("ended")))
            mark("sending")
            await asyncio.shield(sending)  # So that the test learns when the service is done.
    """
    await stack.submit(source, 'memory = "write"', user="ada")
    await stack.marked("sending")
    await asyncio.sleep(0.05)
    await stack.app.erase(user="ada")
    await stack.marked("ended")
    assert await held(stack) == []


async def test_a_cancelled_run_is_released_only_once_its_write_has_landed(own_stack, memory_url):
    source = """
        from stepwell.memory.connection import MemoryConnection

        async def work(state, runtime):
            send = MemoryConnection.request

            async def request(self, path, body=None):
                if path == "/v1/store/put":
                    MemoryConnection.request = send
                    mark("on its way")
                    return await asyncio.shield(delayed(self, path, body))
                return await send(self, path, body)

            async def delayed(*arguments):
                await asyncio.sleep(0.5)
                await send(*arguments)
                mark("landed")

            if state["given"] == "first":
                MemoryConnection.request = request
            await runtime.store.aput(("notes",), "k", {"by": state["given"]})
    """
    stack = await own_stack(memory_url=memory_url, lease_seconds=30)
    stack.worker()
    first = await stack.submit(source, 'memory = "write"', {"given": "first"}, user="ada")
    await stack.marked("on its way")
    options = {"user": "ada", "thread": first.thread, "if_busy": "interrupt"}
    await stack.wait(await stack.runs.submit(first.skill, {"given": "second"}, **options))
    await until(lambda: "landed" in stack.marks)
    assert (await store_of(stack).aget(("notes",), "k")).value == {"by": "second"}


async def test_a_renewal_does_not_shorten_the_lease_that_a_slow_write_was_promised(own_stack):
    stack = await own_stack()
    tenant, run = stack.app._tenant, await stack.submit("def work(state): pass")
    lease = await Lease.take(tenant, run.id, Holder("worker", "channel", 1, 5))
    await _extend_lease(tenant, lease.fence, 60)
    await renew(tenant, 1, [Held(lease.run, lease.token)])
    end = await stack.backend.database.execute("ZSCORE", tenant.keys.key("due"), run.id)
    assert float(end) / 1000 >= run.created_at.timestamp() + 60


async def test_a_step_keeps_each_yes_once_however_often_it_is_replayed(stack):
    source = """
        async def work(state):
            for texts in (["Yes"], ["Yes"], ["Sure?", "Yes"], ["Then?", "No"], ["Bye"]):
                await remember_turns([{"speaker": "ada", "text": text} for text in texts])
            ask("Go on?")
    """
    run = await stack.run(source, 'memory = "write"', user="ada")
    assert (await stack.answer(run, "yes")).status == "succeeded"
    said = [it.text for it in await stack.app.memory.list(user="ada")]
    assert said == ["Yes", "Yes", "Sure?", "Yes", "Then?", "No", "Bye"]
