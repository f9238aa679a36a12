"""A process with another blob store than its deployment's neither stores nor deletes."""

import asyncio
import io
import re
import threading
from concurrent.futures import CancelledError

import pytest

import stepwell
from stepwell.blobs.store import begin_in_thread, in_thread
from stepwell.client.doctor import diagnose
from stepwell.config.settings import Settings
from stepwell.core.errors import NotFoundError, UnavailableError
from stepwell.embedded.control import shut_down_all
from tests.runtime.archive.test_archive import LOGS, turn
from tests.support.archive import archive, history_in_redis
from tests.support.deployment import PATIENCE, until
from tests.support.redis_server import RedisServer

NOT_OURS = "is not the one that this deployment uses"


@pytest.fixture
def folders(tmp_path_factory):
    return tmp_path_factory.mktemp("right"), tmp_path_factory.mktemp("wrong")


def connect(stack, blob_url):
    settings = stack.cluster.settings | {"blob_url": str(blob_url), "outage_seconds": 0}
    return stepwell.connect(**settings, tenant=stack.tenant)


async def test_worker_with_another_folder_leaves_history_in_redis(own_stack, folders):
    right, wrong = folders
    stack = await own_stack(blob_url=str(right))
    await stack.app.files.put("files", "a", b"rows")
    worker = stack.worker(blob_url=str(wrong), archive_after_seconds=0)
    run = await turn(stack, await stack.publish(LOGS), "a")

    await until(lambda: NOT_OURS in worker.stderr, "the worker's warning")
    assert f"run:{run.id}:events" in await history_in_redis(stack)
    assert not any(wrong.iterdir())
    await asyncio.to_thread(worker.kill)
    await archive(stack)
    assert await history_in_redis(stack) == []
    assert (await stack.runs.get(run.id)).output == run.output


async def test_folder_that_is_unmounted_later_is_down_and_not_empty(own_stack, folders):
    mount, aside = folders
    stack = await own_stack(blob_url=str(mount), outage_seconds=0)
    blobs = stack.backend.blobs("thread")
    digest = (await in_thread(blobs.put, io.BytesIO(b"rows"), 4)).digest
    mount.replace(aside)
    mount.mkdir()

    for call in (
        lambda: blobs.put(io.BytesIO(b"more"), 4),
        lambda: b"".join(blobs.read(digest)),
        lambda: stack.backend.blobs("fork").copy_from("thread", [digest]),
        blobs.stored,
        blobs.drop,
    ):
        with pytest.raises(UnavailableError, match=NOT_OURS):
            await in_thread(call)
    aside.replace(mount)
    assert await in_thread(blobs.stored) == {digest}


async def test_bucket_with_another_prefix_is_refused(own_stack, s3_server):
    right, wrong = s3_server.url(), s3_server.url()
    stack = await own_stack(blob_url=right)
    await stack.app.files.put("t", "a", b"rows")
    async with connect(stack, wrong) as app:
        with pytest.raises(UnavailableError, match=NOT_OURS):
            await app.files.put("t", "b", b"more")
    async with connect(stack, right) as app:
        await app.files.put("t", "b", b"more")
    assert await stack.app.files.get("t", "b") == b"more"


async def test_of_two_stores_that_are_first_written_at_once_one_is_refused(own_stack, folders):
    stack = await own_stack()
    async with connect(stack, folders[0]) as first, connect(stack, folders[1]) as second:
        puts = first.files.put("a", "a", b"rows"), second.files.put("b", "b", b"rows")
        results = await asyncio.gather(*puts, return_exceptions=True)
    assert [isinstance(it, UnavailableError) for it in results].count(True) == 1


@pytest.mark.parametrize("step", [1, -1])
async def test_embedded_store_is_no_stand_in_for_a_url_or_the_reverse(tmp_path, folders, step):
    first, second = [{"blob_url": str(folders[0])}, {}][::step]
    try:
        async with (
            stepwell.connect(home=tmp_path, **first) as right,
            stepwell.connect(home=tmp_path, outage_seconds=0, **second) as wrong,
        ):
            await right.files.put("t", "a", b"rows")
            with pytest.raises(UnavailableError, match=NOT_OURS):
                await wrong.files.put("t", "b", b"more")
            await wrong.threads.delete("t")
            assert await right._tenant.has("blobs", "due"), "its blobs are yet to be deleted"
    finally:
        await asyncio.to_thread(shut_down_all, tmp_path)


async def test_doctor_says_how_to_replace_a_lost_store(own_stack, folders, memory_url):
    lost, new = folders
    stack = await own_stack(blob_url=str(lost), memory_url=memory_url)

    async def finding():
        diagnosis = await diagnose(Settings(**stack.cluster.settings | {"blob_url": str(new)}))
        return next(check for check in diagnosis.checks if check.name == "blob store")

    assert (await finding()).status == "ok"  # Nothing is stored yet, and the doctor leaves no mark.
    await stack.app.files.put("t", "a", b"rows")
    refusal = await finding()
    assert refusal.status == "failed"
    mark = new / re.search(r"marks/\w+", refusal.detail)[0]
    mark.parent.mkdir()
    mark.touch()

    async with connect(stack, new) as app:
        await app.files.put("t", "b", b"more")
        with pytest.raises(NotFoundError, match="lacks"):
            await app.files.get("t", "a")


def test_closing_a_sync_client_frees_a_thread_that_waits_for_the_mark(tmp_path, folders):
    with RedisServer(tmp_path) as redis:
        settings = {"redis_url": redis.url, "blob_url": str(folders[0]), "home": tmp_path}
        with stepwell.connect_sync(**settings) as app:
            redis.kill()
            backend, is_asking = app._client._backend, threading.Event()
            agree = backend.fleet.agree_on_mark

            async def announce_and_agree(offer):
                is_asking.set()
                return await agree(offer)

            backend.fleet.agree_on_mark = announce_and_agree
            put = begin_in_thread(backend.blobs("thread").put, io.BytesIO(b"rows"), 4)
            assert is_asking.wait(PATIENCE)
    assert isinstance(put.exception(PATIENCE), CancelledError)
