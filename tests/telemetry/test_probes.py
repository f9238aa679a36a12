"""Liveness and readiness, of real processes."""

import asyncio
import signal
import socket
import time
from functools import partial

from qdrant_client import AsyncQdrantClient

from stepwell.memory.index.backends.server import ServerBackend
from stepwell.memory.index.index import Index
from stepwell.runtime.worker import probes
from tests.support.deployment import until
from tests.support.memory_service import served
from tests.support.monitoring import Page, get, probed_worker
from tests.support.redis_server import RedisServer
from tests.support.server import start_server

BLOCKS = "async def step(state): blocking_gate()"


async def statuses(process):
    answers = await asyncio.gather(*(get(process.url + path) for path in ("/livez", "/readyz")))
    return [answer.status_code for answer in answers]


async def until_statuses(process, *expected):
    async def reached():
        return await statuses(process) == list(expected)

    await until(reached, f"the statuses {expected}")


async def test_a_worker_is_live_under_a_step_that_blocks_and_not_ready_while_draining(own_stack):
    stack = await own_stack(lease_seconds=1)
    worker = await probed_worker(stack)
    assert worker.url.startswith("http://127.0.0.1:")
    await stack.submit(BLOCKS)
    await stack.marked("gate")

    async def has_blocked_for_a_lease():
        return Page(await get(f"{worker.url}/metrics"))("worker_blocked_seconds") > 1

    await until(has_blocked_for_a_lease)
    assert await statuses(worker) == [200, 200]
    assert (await get(f"{worker.url}/other")).status_code == 404

    worker.send(signal.SIGTERM)
    await until_statuses(worker, 200, 503)
    assert "draining" in (await get(f"{worker.url}/readyz")).text
    stack.open()
    assert (await asyncio.to_thread(worker.wait)).code == 0


def freeze_on_a_signal(until_exists):
    """Python runs a signal's handler in the main thread, which is the queue's loop."""

    def freeze(*_):
        while not until_exists.exists():
            time.sleep(0.01)

    signal.signal(signal.SIGUSR1, freeze)
    probes._FROZEN_SECONDS = 0.3


async def test_a_worker_is_not_live_while_either_of_its_loops_is_stuck(own_stack):
    stack = await own_stack(lease_seconds=1)
    thaw = stack.folder / "thaw"
    worker = await probed_worker(stack, prepare=partial(freeze_on_a_signal, thaw))

    async def reason():
        return (await get(f"{worker.url}/livez")).text

    async def says(words):
        return words in await reason()

    await stack.submit(BLOCKS)
    await until(partial(says, "An async step has blocked every run"))
    stack.open()
    await until_statuses(worker, 200, 200)

    worker.send(signal.SIGUSR1)
    await until(partial(says, "No lease was renewed"))
    assert await statuses(worker) == [503, 503]
    thaw.touch()
    await until_statuses(worker, 200, 200)


async def test_while_redis_hangs_processes_are_live_and_say_that_they_are_not_ready(
    own_stack, tmp_path
):
    with RedisServer(tmp_path) as redis:
        stack = await own_stack(redis_url=redis.url, outage_seconds=3600)
        worker, server = await probed_worker(stack), start_server(stack.cluster)
        assert await statuses(worker) == await statuses(server) == [200, 200]

        redis.process.send_signal(signal.SIGSTOP)
        *verdicts, scraped = await asyncio.gather(
            statuses(worker), statuses(server), get(f"{worker.url}/metrics")
        )
        assert verdicts == [[200, 503], [200, 503]]
        page = Page(scraped)
        assert (page("redis_up"), page("queue_depth"), page("worker_runs")) == (0, None, 0)

        redis.process.send_signal(signal.SIGCONT)
        assert await statuses(worker) == await statuses(server) == [200, 200]


async def test_the_memory_service_says_that_it_is_not_ready_while_qdrant_hangs(
    embedder, monkeypatch
):
    monkeypatch.setattr("stepwell.memory.routes._PROBE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        client = AsyncQdrantClient(url, timeout=3600, check_compatibility=False)
        async with served(Index(ServerBackend(client, "p"), embedder)) as service:
            assert (await get(f"{service}/readyz")).status_code == 503
        await client.close()


async def test_a_worker_that_cannot_listen_says_why(own_stack):
    stack = await own_stack()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = await stack.cli("worker", "--port", taken.getsockname()[1])
    portless = await stack.cli("worker", "--host", "127.0.0.1")
    assert (busy.code, portless.code) == (1, 1)
    assert "Choose another --host or --port" in busy.stderr
    assert "Add --port" in portless.stderr
