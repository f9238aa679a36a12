import asyncio
import threading

import pytest

from stepwell.core.loops import LoopThread, block_on, run_on, running_loop


@pytest.fixture
def other():
    thread = LoopThread("other")
    yield thread.loop
    thread.close()


async def which_loop():
    return running_loop()


async def hang(begin, ended):
    try:
        begin()
        await asyncio.Event().wait()
    finally:
        ended.set()


async def test_work_runs_on_the_loop_that_it_was_sent_to(other):
    assert await run_on(other, which_loop()) is other
    assert await run_on(running_loop(), which_loop()) is running_loop()
    assert block_on(other, which_loop()) is other


async def test_cancelling_the_caller_cancels_the_work(other):
    begun, ended = threading.Event(), threading.Event()
    caller = asyncio.create_task(run_on(other, hang(begun.set, ended)))
    await asyncio.to_thread(begun.wait)
    caller.cancel()
    assert await asyncio.to_thread(ended.wait, 30)


async def test_blocking_on_ones_own_loop_is_refused_instead_of_hanging():
    with pytest.raises(RuntimeError, match="Await it"):
        block_on(running_loop(), which_loop())


def test_loop_that_is_stuck_does_not_hold_up_closing():
    thread, release = LoopThread("stuck"), threading.Event()
    thread.loop.call_soon_threadsafe(release.wait)
    thread.close(patience=0.01)
    assert not thread.loop.is_closed()
    release.set()
    thread.close(patience=30)
    assert thread.loop.is_closed()
