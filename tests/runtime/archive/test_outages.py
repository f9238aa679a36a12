"""A blob store that fails or hangs holds up only what needs it."""

import asyncio
import signal
import socket
import uuid

import pytest

from stepwell.client.doctor.redis import check_redis
from stepwell.runtime.archive import moving, packs
from stepwell.runtime.metrics import deployment_metrics
from stepwell.runtime.runs.program import bare_checkpointer
from tests.runtime.archive.test_archive import LOGS, turn
from tests.runtime.archive.test_packs import put, text
from tests.support.archive import archive, history_in_redis
from tests.support.deployment import until
from tests.support.receiver import SECRET, Hook, Receiver
from tests.support.redis_server import RedisServer


@pytest.fixture
async def hung(own_stack):
    """Its S3 server is never heard from."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
        yield await own_stack(blob_url=f"s3://a:b@bucket/{uuid.uuid4().hex}?endpoint={endpoint}")


async def test_archived_thread_holds_up_no_other_run_or_webhook_and_no_drain(own_stack, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    with Receiver() as receiver:
        stack = await own_stack(
            blob_url=str(blobs), webhook_hosts=[receiver.url], webhook_secret=SECRET
        )
        worker = stack.worker("--concurrency", 1, drain_seconds=600)
        skill, hook = await stack.publish(LOGS), Hook(receiver, "/hook")
        hook.replies.append(500)
        await turn(stack, skill, "a", webhook=hook.url)
        await archive(stack)
        blobs.rename(unmounted := tmp_path / "unmounted")

        held = await stack.runs.submit(skill, {"given": "b"}, thread="t", user="ada")
        await until(lambda: worker.stderr.count("waiting for the blob store"))
        await asyncio.sleep(1.2)  # The refused webhook is due again.
        await turn(stack, skill, "c", thread="other", webhook=receiver.url + "/other")
        await receiver.gets("/other")
        stack.worker()
        worker.send(signal.SIGTERM)
        assert (await asyncio.to_thread(worker.wait)).code == 0

        unmounted.rename(blobs)
        assert (await stack.wait(held)).output["log"] == ["a", "b"]
        assert len(await stack.events(held, "status")) == 3


async def test_value_stays_in_redis_while_the_blob_store_hangs(hung, monkeypatch):
    monkeypatch.setattr(packs, "_UPLOAD_SECONDS", 0)
    monkeypatch.setattr(packs, "_UPLOAD_BYTES_A_SECOND", 10**7)
    saver = bare_checkpointer(hung.app._tenant)
    for seed in (1, 2):
        config = await asyncio.to_thread(put, saver, text=text(seed))
        assert (await saver.aget_tuple(config)).checkpoint["channel_values"]["text"] == text(seed)
    chores = await hung.backend.database.execute("ZCARD", hung.app._tenant.keys.key("blobs", "due"))
    assert chores == 1  # The second write did not wait for it again.


async def test_move_that_always_fails_keeps_no_other_from_being_made(stack):
    stuck = await stack.run("def work(state): return {}")
    tenant, failing = stack.app._tenant, f"run:{stuck.id}"
    later = await stack.run("def work(state): return {}")
    await asyncio.sleep(0.003)
    due = tenant.keys.key("archive", "due")
    await tenant.execute("ZADD", due, 0, failing)

    _, move = await moving.begin_move(tenant.partition, 0, 0, "token")
    assert move.owner == failing
    assert await tenant.execute("ZSCORE", due, f"run:{later.id}")


async def test_worker_starts_on_a_full_redis_and_makes_room(own_stack, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis, redis.client() as client:
        blobs = str(tmp_path_factory.mktemp("blobs"))
        stack = await own_stack(redis_url=redis.url, blob_url=blobs, archive_after_seconds=0)
        run = await stack.runs.submit(await stack.publish(LOGS), {"given": "a"})
        client.config_set("maxmemory", 1)
        stack.worker()

        async def is_archived():
            return not await history_in_redis(stack)

        await until(is_archived)
        assert (await stack.runs.get(run.id)).output["result"] == "a" * 3000


async def test_metrics_and_doctor_say_how_far_behind_the_archive_is(own_stack):
    stack = await own_stack()
    fleet, tenant = stack.backend.fleet, stack.app._tenant
    await fleet.add_tenant(tenant.name)
    worker = '{"name": "w", "queues": [], "concurrency": 1, "runs": 0, "started_at": 0}'
    await fleet.heartbeat("w", worker, 600)
    now, _ = await tenant.execute("TIME")
    await tenant.execute("ZADD", tenant.keys.key("archive", "due"), (now - 1200) * 1000, "run:a")

    metrics = {it.name: it.samples for it in await deployment_metrics(stack.backend)}
    assert 1200 <= metrics["stepwell_archive_lag_seconds"][0].value < 1260
    checks = {it.name: it.detail for it in await check_redis(stack.backend.settings)}
    assert "20 minutes behind" in checks["archive"]
