"""The bulk of a large value is in the blob store, for as long as a thread needs it."""

import asyncio
import os
import random
import shutil
import signal

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from stepwell import InvalidInputError
from stepwell.core.errors import FencedError
from stepwell.runtime.archive import packs as packing
from stepwell.runtime.fence import Fence
from stepwell.runtime.runs.program import bare_checkpointer
from tests.runtime.runs.test_idle_threads import idle, stored
from tests.support.archive import archive, folder_of
from tests.support.deployment import until

SIZE = 1_000_000
WRITES = f"""
    def write(state):
        import random
        return {{'result': random.Random(state['given']).randbytes({SIZE // 2}).hex()}}

    def read(state):
        return {{'log': [ask('Go on?') if state['given'] == 0 else len(state['result'])]}}
"""


def text(seed):
    return random.Random(seed).randbytes(SIZE // 2).hex()


async def packs(stack):
    names = await stack.backend.database.execute("HKEYS", stack.app._tenant.keys.key("packs"))
    return {folder_of(stack, name.decode()) for name in names}


def put(saver, **values):
    checkpoint = empty_checkpoint() | {"channel_values": values}
    return saver.put({"configurable": {"thread_id": "t"}}, checkpoint, {}, dict.fromkeys(values, 1))


async def test_waiting_run_keeps_a_large_value_out_of_redis_and_goes_on_with_it(stack):
    run = await stack.run(WRITES, input={"given": 0}, user="ada")
    assert run.status == "waiting"
    assert len(await stored(stack)) < SIZE / 50

    run = await stack.answer(run, "yes")
    await archive(stack)
    assert (await stack.runs.get(run.id)).output["result"] == text(0)
    assert (await stack.threads.history(run.thread))[0].values["result"] == text(0)
    await archive(stack)
    folders = await packs(stack)
    await stack.app.erase(user="ada")
    assert {folder.exists() for folder in folders} == {False}
    assert not await packs(stack)


async def test_fork_keeps_the_value_when_its_source_is_deleted(stack):
    run = await stack.run(WRITES, input={"given": 1})
    fork = await stack.wait(await stack.runs.fork(run.id))
    folders = await packs(stack)
    await stack.threads.delete(run.thread)

    assert (await stack.threads.history(fork.thread))[0].values["result"] == text(1)
    await stack.threads.delete(fork.thread)
    assert {folder.exists() for folder in folders} == {False}


async def test_packs_go_with_the_checkpoints_and_runs_that_held_them(stack):
    skill = await stack.publish(WRITES)
    for given in (1, 2):
        await stack.wait(await stack.runs.submit(skill, {"given": given}, thread="t"))
    folders = await packs(stack)
    await idle(stack)

    await until(lambda: sum(folder.exists() for folder in folders) == 1, "the old packs to go")
    assert [it.values["result"] for it in await stack.threads.history("t")] == [text(2)]


async def test_blocking_caller_stores_only_what_it_appends_and_a_lost_pack_is_an_error(stack):
    saver = bare_checkpointer(stack.app._tenant)
    rows = [text(3)[at : at + 1000] for at in range(0, SIZE, 1000)]
    await asyncio.to_thread(put, saver, rows=rows)
    config = await asyncio.to_thread(put, saver, rows=[*rows, "more"])
    [folder] = await packs(stack)

    found = await asyncio.to_thread(bare_checkpointer(stack.app._tenant).get_tuple, config)
    assert found.checkpoint["channel_values"] == {"rows": [*rows, "more"]}
    shutil.rmtree(folder)
    with pytest.raises(InvalidInputError, match=f"large value.*lacks {folder.name}"):
        await bare_checkpointer(stack.app._tenant).aget_tuple(config)


async def test_writer_that_has_lost_its_run_begins_no_pack(stack):
    saver = bare_checkpointer(stack.app._tenant, Fence("lost", 1))
    with pytest.raises(FencedError):
        await asyncio.to_thread(put, saver, text=text(5))
    assert await stack.keys() == []


async def test_value_stays_in_redis_while_the_blob_store_fails(own_stack, tmp_path):
    stack = await own_stack(blob_url=str(tmp_path / "unmounted"))
    config = await asyncio.to_thread(put, bare_checkpointer(stack.app._tenant), text=text(4))
    found = await bare_checkpointer(stack.app._tenant).aget_tuple(config)
    assert (found.checkpoint["channel_values"], await packs(stack)) == ({"text": text(4)}, set())


def die_once_a_pack_is_stored():
    store = packing._store
    packing._store = lambda *what: (store(*what), os.kill(os.getpid(), signal.SIGKILL))


async def test_erase_deletes_a_pack_whose_worker_died_before_it_was_listed(
    own_stack, memory_url, tmp_path_factory
):
    blobs = tmp_path_factory.mktemp("blobs")
    stack = await own_stack(blob_url=str(blobs), memory_url=memory_url)
    worker = stack.worker(prepare=die_once_a_pack_is_stored)
    await stack.submit(WRITES, input={"given": 1}, user="ada")
    await until(lambda: worker.code is not None, "the worker to die")
    assert any(blobs.glob("*/bundle.gz"))
    await stack.app.erase(user="ada")
    assert [it.name for it in blobs.iterdir()] == ["marks"]
    assert not [key for key in await stack.keys() if key.startswith("thread:")]
