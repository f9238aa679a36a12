"""Files follow the rest of a thread's state."""

import os
import random
import time
from pathlib import Path

import pytest

from stepwell import InvalidInputError, UnavailableError
from stepwell.graphs.private_api.tasks import services
from stepwell.runtime.files import namespaces
from stepwell.runtime.langgraph_api.state.editing import StateEditor
from stepwell.runtime.langgraph_api.thread_records import ThreadIndex
from stepwell.runtime.runs.program import program_of
from stepwell.runtime.runs.submission import Submission, submit
from tests.support.deployment import until
from tests.support.workspaces import APPEND, APPENDER, holders, texts


async def say(stack, skill, text, thread="t", **options):
    return await stack.wait(
        await stack.runs.submit(skill, {"given": text}, thread=thread, **options)
    )


async def before_second_step(stack, run):
    history = await stack.threads.history(run.thread)
    return next(it.id for it in history if it.run == run.id and it.next == ["second"])


async def make_chores_due(stack):
    execute, key = stack.backend.database.execute, stack.app._tenant.keys.key("blobs", "due")
    for chore in await execute("ZRANGE", key, 0, -1):
        await execute("ZADD", key, "XX", 0, chore)
    await stack.wake_reconcilers()


async def test_a_fork_has_the_files_of_its_checkpoint_and_outlives_its_source(stack):
    skill = await stack.publish(APPENDER)
    first = await say(stack, skill, "a")
    await say(stack, skill, "b", files={"later": b""})
    fork = await stack.wait(await stack.runs.fork(first.id, await before_second_step(stack, first)))
    assert await texts(stack, "t") == {"log": "a.b.", "later": ""}
    await stack.threads.delete("t")
    assert await texts(stack, fork.thread) == {"log": "a."}


async def test_a_run_from_an_earlier_checkpoint_goes_back_to_its_files(stack):
    skill = await stack.publish(APPENDER)
    first = await say(stack, skill, "a")
    await say(stack, skill, "b", files={"later": b""})
    again = Submission.of(skill, {}, thread="t")
    again.request.update(command=None, checkpoint=await before_second_step(stack, first))
    assert (await stack.wait(await submit(stack.app._tenant, again))).status == "succeeded"
    assert await texts(stack, "t") == {"log": "a."}


async def test_an_edit_of_an_earlier_checkpoint_goes_back_to_its_files(stack):
    run = await say(stack, await stack.publish(APPENDER), "a")
    tenant, earlier = stack.app._tenant, await before_second_step(stack, run)
    program = await program_of(tenant, run.version)
    place = {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": earlier}
    lent = services(program.checkpointer(tenant))
    await program.graph.aupdate_state({"configurable": place | lent}, {"given": "edited"})
    assert await texts(stack, "t") == {"log": "a"}


async def test_a_rollback_undoes_the_runs_files_and_keeps_a_clients(stack):
    skill = await stack.publish(APPENDER)
    await say(stack, skill, "a")
    await say(stack, skill, "?", files={"attached": b""})
    await stack.app.files.put("t", "put", b"")
    await say(stack, skill, "c", if_busy="rollback")
    assert await texts(stack, "t") == {"log": "a.c.", "put": ""}


async def test_a_copy_has_the_files_and_pruning_keeps_only_the_latest(stack):
    tenant, old = stack.app._tenant, os.urandom(9).hex().encode()
    skill = await stack.publish(APPENDER)
    run = await say(stack, skill, "a", files={"log": old})
    summary = await ThreadIndex(tenant).read("t")
    await StateEditor(tenant).keep_latest(summary)
    await until(lambda: not holders(stack, old), "the old version to go")
    copy = await StateEditor(tenant).copy(summary)
    await say(stack, skill, "b", thread=copy)
    fork = await stack.wait(await stack.runs.fork(run.id))
    for thread, end in (("t", "a."), (copy, "a.b."), (fork.thread, "a.")):
        assert await texts(stack, thread) == {"log": old.decode() + end}


async def test_expiry_deletes_a_runs_own_thread_and_prunes_a_named_one(own_stack, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    stack = await own_stack(blob_url=str(blobs), retention_days=1 / 86_400)
    stack.worker()
    await stack.app.files.put("named", "a", b"old")
    await stack.app.files.put("named", "a", b"new")
    run = await stack.submit(APPENDER, input={"given": "x"}, files={"in": b"passing"})
    await until(lambda: not holders(stack, b"old") + holders(stack, b"passing"), "blobs to go")
    assert run.thread not in [thread.id for thread in await stack.threads.list()]
    assert await texts(stack, "named") == {"a": "new"}


async def test_an_upload_that_lands_late_or_is_never_listed_is_swept(stack):
    tenant, late, unlisted = stack.app._tenant, os.urandom(9), os.urandom(9)
    await stack.app.files.put("t", "a", late)
    [blob] = holders(stack, late)
    await stack.threads.delete("t")
    blob.parent.mkdir()
    blob.write_bytes(late)
    async with namespaces.uploading(tenant) as upload:  # As of a client that has died.
        (blob.parents[1] / upload.namespace).mkdir()
        (blob.parents[1] / upload.namespace / "blob").write_bytes(unlisted)

        async def is_clean():
            await make_chores_due(stack)
            return not await stack.keys()

        await until(is_clean, "the chores to be done")
        assert not holders(stack, late) + holders(stack, unlisted)


async def test_an_erase_deletes_a_users_blobs_or_says_that_it_could_not(
    own_stack, memory_url, tmp_path
):
    (blobs := tmp_path / "blobs").mkdir()
    stack = await own_stack(blob_url=str(blobs), memory_url=memory_url, outage_seconds=0)
    for user in ("ada", "bob", "eve"):
        await stack.app.files.put(user, "a", b"same", user=user)
    assert (await stack.app.erase(user="ada")).files == 1
    assert len(holders(stack, b"same")) == 2
    away = blobs.rename(tmp_path / "away")
    with pytest.raises(UnavailableError, match="did not finish"):
        await stack.app.erase(user="bob")
    away.rename(blobs)
    await stack.app.erase(user="bob")
    assert (len(holders(stack, b"same")), await texts(stack, "eve")) == (1, {"a": "same"})


async def test_without_a_blob_store_files_are_refused_and_other_runs_need_none(own_stack):
    stack = await own_stack()
    stack.worker()
    with pytest.raises(InvalidInputError, match="Set STEPWELL_BLOB_URL"):
        await stack.app.files.put("t", "a", b"")
    assert not await stack.keys()
    assert "Set STEPWELL_BLOB_URL" in (await stack.run(APPENDER, input={"given": "a"})).error
    source = "import sys\ndef step(state):\n    return {'result': 'obstore' in sys.modules}"
    assert (await stack.run(source)).output["result"] is False
    assert not [key for key in await stack.keys() if "file" in key or "blob" in key]


async def test_a_worker_waits_for_the_blob_store(stack):
    source = f"""{APPEND}
async def step(state):
    append("log", "a")
    mark("written")
    await gate()
"""
    run = await stack.submit(source, thread="t")
    worker, blobs = await stack.worker_at("written"), Path(stack.cluster.settings["blob_url"])
    away = blobs.rename(blobs.with_name(f"away-{time.time_ns()}"))
    try:
        stack.open()
        await until(lambda: "waiting for the blob store" in worker.stderr, "the worker to wait")
    finally:
        away.rename(blobs)
    assert (await stack.wait(run)).status == "succeeded"
    assert await texts(stack, "t") == {"log": "a"}


async def test_an_async_step_that_waits_for_its_files_holds_up_no_other_run(stack):
    await stack.app.files.put("t", "log", b"a")
    [worker], blobs = stack.cluster.workers, Path(stack.cluster.settings["blob_url"])
    waits = worker.stderr.count("waiting for the blob store")
    away = blobs.rename(blobs.with_name(f"away-{time.time_ns()}"))
    try:
        run = await stack.submit(f"{APPEND}\nasync def step(state): append('log', 'b')", thread="t")
        await until(lambda: worker.stderr.count("waiting for the blob store") > waits, "the wait")
        assert (await stack.run("async def step(state): pass")).status == "succeeded"
    finally:
        away.rename(blobs)
    assert (await stack.wait(run)).status == "succeeded"
    assert await texts(stack, "t") == {"log": "ab"}


MODELLED = f"""{APPEND}
def do(name, text):
    append(name, text) if text else (workspace() / name).unlink(missing_ok=True)

in_effect, in_task = effect(do), task(do)

def play(moves):
    for how, name, text in moves:
        if how == "pause":
            ask(text)
        elif how == "task":
            in_task(name, text).result()
        elif how == "subgraph":
            inner.invoke({{"given": [[each, name, text] for each in ("step", "pause", "effect")]}})
        else:
            (in_effect if how == "effect" else do)(name, text)

def step(state):
    play(state["given"])

inner = StateGraph(State).add_node(step).add_edge(START, "step").compile()
"""


@pytest.mark.parametrize("seed", range(3))
async def test_a_workspace_behaves_as_one_plain_folder_would(stack, seed):
    rng, skill, model = random.Random(seed), await stack.publish(MODELLED), {}

    def do(name, text):
        model.update({name: model.get(name, "") + text}) if text else model.pop(name, None)

    for _ in range(4):
        kinds = rng.choices(["step", "effect", "task", "pause", "subgraph"], k=7)
        moves = [[how, rng.choice("abc"), rng.choice(["", *"uvwxyz"])] for how in kinds]
        run = await say(stack, skill, moves)
        for how, name, text in moves:
            if how == "subgraph":
                do(name, text)
            if how in ("pause", "subgraph"):
                assert (run.status, await texts(stack, "t")) == ("waiting", model), moves
                if rng.random() < 0.5:
                    model[path := rng.choice("abc")] = content = rng.choice("PQR")
                    await stack.app.files.put("t", path, content.encode())
                run = await stack.answer(run, True)
            if how != "pause":
                do(name, text)
        assert (run.status, await texts(stack, "t")) == ("succeeded", model), moves


NESTED = f"""{APPEND}
def one(state):
    append("log", "a")
    append("notes", "a")

def two(state):
    append("log", "b")
    if not os.path.exists(state["given"]):
        ask("go on?")

inner = StateGraph(State).add_sequence([one, two]).add_edge(START, "one").compile()
graph = StateGraph(State).add_node("inner", inner).add_edge(START, "inner")
"""


async def test_a_run_that_goes_on_in_a_cancelled_subgraph_has_its_files(stack, tmp_path):
    skill = await stack.publish(NESTED)
    await stack.wait(await stack.runs.cancel((await say(stack, skill, str(tmp_path / "x"))).id))
    (tmp_path / "x").touch()
    await stack.app.files.put("t", "notes", b"corrected")
    again = Submission.of(skill, {}, thread="t")
    again.request.update(command=None)
    run = await stack.wait(await submit(stack.app._tenant, again))
    assert (run.error, await texts(stack, "t")) == (None, {"log": "ab", "notes": "corrected"})
