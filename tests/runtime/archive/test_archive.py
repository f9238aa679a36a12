"""History that has left Redis reads, goes on and is deleted like history that has not."""

import asyncio
import gzip
import random
import shutil
from dataclasses import replace

import pytest

import stepwell
from stepwell import InvalidInputError, UnavailableError
from stepwell.runtime.archive import bundle, moving, restoring
from stepwell.runtime.runs import journals, reading, recordings
from tests.runtime.runs.test_idle_threads import idle, pass_days
from tests.support.archive import archive, folder_of, history_in_redis, make_due, namespaces
from tests.support.deployment import until

LOGS = "def work(state): return {'log': [state['given']], 'result': state['given'] * 3000}"
PAYS = """
    @effect
    def pay():
        mark('paid')
        return 'receipt'

    def work(state):
        receipt = pay()
        if mark('tried') or times_marked('tried') == 1:
            raise ValueError('no luck')
        return {'result': receipt}
"""


async def turn(stack, skill, given, **options):
    options = {"thread": "t", "user": "ada"} | options
    return await stack.wait(await stack.runs.submit(skill, {"given": given}, **options))


async def begin_move(stack, kind):
    """The next move of a run or a thread. Those of the other kind are finished."""

    async def begin():
        await make_due(stack)
        _, move = await moving.begin_move(stack.app._tenant.partition, 0, 0, "token")
        if move and not move.owner.startswith(kind):
            return await finish(stack, move)
        return move

    return await until(begin, f"a {kind} to move")


async def finish(stack, move):
    await moving.finish(stack.app._tenant.partition, stack.backend.blobs(move.namespace), move)


async def test_every_read_gives_what_it_gave_before(stack):
    skill = await stack.publish(LOGS)
    first, second = [await turn(stack, skill, given) for given in "ab"]
    failed = await stack.run(PAYS)
    await stack.runs.feedback(first.id, 0, comment="Wrong")
    await stack.app.files.put("t", "notes.txt", b"kept")
    tenant = stack.app._tenant
    reads = [
        stack.runs.list,
        lambda: stack.runs.list(outputs=False),
        lambda: stack.runs.get(second.id),
        lambda: stack.runs.wait(failed.id),
        lambda: stack.runs.trace(first.id),
        lambda: stack.events(failed),
        lambda: stack.threads.history("t"),
        stack.threads.list,
        lambda: stack.app.files.get("t", "notes.txt"),
        lambda: journals.of_run(tenant, failed.thread, failed.id),
        lambda: recordings.read(tenant, failed.id, []),
    ]
    for read, before in zip(reads, [await read() for read in reads], strict=True):
        await archive(stack)
        assert await history_in_redis(stack) == []
        assert await read() == before
        assert before


async def test_list_brings_nothing_back_and_a_read_stores_nothing_again(stack):
    run = await stack.run("def work(state): return {'result': 7}")
    await archive(stack)
    stored = await namespaces(stack)

    assert [it.output["result"] for it in await stack.runs.list()] == [7]
    assert await history_in_redis(stack) == []
    await stack.runs.trace(run.id)
    await stack.threads.history(run.thread)
    await archive(stack)
    assert (await namespaces(stack), await history_in_redis(stack)) == (stored, [])


async def test_list_does_not_unpack_a_large_request(stack):
    given = "x" * 3_000_000
    run = await stack.run("def work(state): return {'given': 0}", input={"given": given})
    await archive(stack)
    [namespace] = await stack.app._tenant.execute(
        "HMGET", stack.app._tenant.keys.key("run", run.id), "archive"
    )
    data = await stack.backend.restorer.read_data(
        stack.app._tenant.keys, run.id, namespace.decode()
    )
    assert set(data) == {b"output"}
    assert (await reading.read_request(stack.app._tenant, run))["input"] == {"given": given}


async def test_walk_through_the_archive_leaves_only_the_latest_in_redis(stack, monkeypatch):
    monkeypatch.setattr(restoring, "MOST_RESTORED_BYTES", 1)
    monkeypatch.setattr(restoring._Restored, "at", 0)
    skill = await stack.publish(LOGS)
    for thread in "abcde":
        await turn(stack, skill, thread, thread=thread)
    await archive(stack)
    await stack.app.files.put("a", "notes.txt", b"kept")

    assert [run.output["result"] for run in await stack.runs.list()] == [c * 3000 for c in "edcba"]
    assert {key.split(":")[1] for key in await history_in_redis(stack)} == {"a", "b", "c"}


async def test_new_run_and_fork_bring_back_the_state_and_no_old_run(stack):
    skill = await stack.publish(LOGS)
    first = await turn(stack, skill, "a")
    await archive(stack)
    second = await turn(stack, skill, "b")
    assert second.output["log"] == ["a", "b"]
    assert not [key for key in await history_in_redis(stack) if first.id in key]

    await archive(stack)
    fork = await stack.wait(await stack.runs.fork(second.id, edits={"log": ["c"]}))
    assert fork.output["log"] == ["a", "b", "c"]


async def test_retry_repeats_no_effect_and_goes_on_with_the_log(stack):
    run = await stack.run(PAYS)
    before = await stack.events(run)
    await archive(stack)
    run = await stack.wait(await stack.runs.retry(run.id))

    assert (run.output["result"], run.error, stack.marks.count("paid")) == ("receipt", None, 1)
    await archive(stack)
    assert (await stack.runs.get(run.id)).output == run.output
    assert (await stack.events(run))[: len(before)] == before


async def test_retried_parent_retries_its_archived_child(stack):
    child = await stack.publish(PAYS)
    run = await stack.run(f"async def work(state): return await call_skill({child!r}, {{}})")
    await archive(stack)
    assert await history_in_redis(stack) == []
    run = await stack.wait(await stack.runs.retry(run.id))
    assert (run.output["result"], stack.marks.count("paid")) == ("receipt", 1)


async def test_waiting_run_and_its_thread_stay_in_redis(stack):
    await stack.run("def work(state): return {'result': ask('Well?')}")
    before = await history_in_redis(stack)
    await archive(stack)
    assert await history_in_redis(stack) == before


async def test_run_that_arrives_during_the_move_loses_nothing(stack):
    skill = await stack.publish(LOGS)
    await turn(stack, skill, "a")
    move = await begin_move(stack, "thread")
    await turn(stack, skill, "b")
    await finish(stack, move)

    await until(lambda: not folder_of(stack, move.namespace).exists(), "the stale copy to go")
    assert (await turn(stack, skill, "c")).output["log"] == ["a", "b", "c"]


async def test_feedback_during_the_move_is_kept(stack):
    run = await stack.run(LOGS, input={"given": "a"})
    move = await begin_move(stack, "run")
    await stack.runs.feedback(run.id, 1, comment="Good")
    await finish(stack, move)
    await archive(stack)
    assert (await stack.runs.get(run.id)).feedback.comment == "Good"


async def test_mover_that_stalled_cannot_undo_its_successor(stack):
    run = await stack.run(LOGS, input={"given": "a"})
    stalled = await begin_move(stack, "run")
    await archive(stack)
    await finish(stack, stalled)

    await until(lambda: not folder_of(stack, stalled.namespace).exists(), "its copy to go")
    assert await history_in_redis(stack) == []
    assert await stack.runs.get(run.id) == run


async def test_long_history_comes_back_whole_to_many_readers_at_once(stack):
    run = await stack.run(LOGS, input={"given": "a"})
    execute, keys, rng = stack.backend.database.execute, stack.app._tenant.keys, random.Random(1)
    items = [rng.randbytes(rng.randrange(1, 40)) + b"%d" % n for n in range(6000)]
    recording, parts = keys.key("run", run.id, "recording"), keys.key("thread", run.thread, "parts")
    await execute("RPUSH", recording, *items)
    await execute("HSET", parts, *items)

    async def contents():
        return await execute("LRANGE", recording, 0, -1), await execute("HGETALL", parts)

    before = await contents()
    await archive(stack)
    assert await contents() == ([], {})
    settings = stack.cluster.settings | {"tenant": stack.tenant}
    async with stepwell.connect(**settings) as other:
        await asyncio.gather(*(app.runs.trace(run.id) for app in (stack.app, other) * 3))
    assert await contents() == before


async def test_restore_that_was_cut_short_is_cleared_away_and_made_again(stack, monkeypatch):
    run = await stack.run("def work(state): return {'result': 7}")
    before = await stack.events(run)
    await archive(stack)
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.setattr("stepwell.runtime.archive.restoring._end_restore", lambda *_: None.crash)
        await stack.events(run)

    assert await history_in_redis(stack)
    await archive(stack)
    assert await history_in_redis(stack) == []
    assert await stack.events(run) == before


async def test_blob_store_that_fails_keeps_it_all_in_redis(stack, tmp_path):
    await stack.run(LOGS, input={"given": "a"})
    before = await history_in_redis(stack)
    gone = stack.backend.settings.model_copy(update={"blob_url": str(tmp_path / "unmounted")})

    def blobs(namespace):
        return replace(stack.backend.blobs(namespace), store=store, patience=0)

    store = type(stack.backend.require_blob_store()).of(gone)
    await make_due(stack)
    with pytest.raises(UnavailableError, match="unmounted"):
        await moving.move_due(stack.app._tenant.partition, blobs, 0, 0)
    assert await history_in_redis(stack) == before
    await archive(stack)
    assert await history_in_redis(stack) == []


async def test_lost_or_damaged_bundle_is_an_error_and_never_an_empty_state(stack):
    skill = await stack.publish(LOGS)
    run = await turn(stack, skill, "a")
    await archive(stack)
    of_run, of_thread = (folder_of(stack, name) for name in await namespaces(stack))
    shutil.rmtree(of_thread)
    damaged = bytearray((of_run / bundle.NAME).read_bytes())
    damaged[-6] ^= 1
    (of_run / bundle.NAME).write_bytes(damaged)

    with pytest.raises(InvalidInputError, match=r"is damaged.*backup"):
        await stack.runs.get(run.id)
    with pytest.raises(InvalidInputError, match="history of thread t is archived"):
        await stack.threads.history("t")
    assert "history of thread t is archived" in (await turn(stack, skill, "b")).error
    await stack.threads.delete("t")


async def test_client_without_the_blob_store_is_told_what_to_set(stack):
    run = await stack.run(LOGS, input={"given": "a"})
    await archive(stack)
    settings = stack.cluster.settings | {"tenant": stack.tenant, "blob_url": None}
    async with stepwell.connect(**settings) as app:
        with pytest.raises(InvalidInputError, match=r"is archived.*STEPWELL_BLOB_URL"):
            await app.runs.get(run.id)


async def test_erase_deletes_every_bundle_and_counts_what_they_held(stack):
    skill = await stack.publish(LOGS)
    runs = []
    for given in "ab":
        runs.append(await turn(stack, skill, given))
        await archive(stack)
    events = sum([len(await stack.events(run)) for run in runs])
    checkpoints = len(await stack.threads.history("t"))
    await archive(stack)
    folders = [folder_of(stack, name) for name in await namespaces(stack)]
    assert [folder.exists() for folder in folders] == [True] * 4  # One is out of date.

    erased = await stack.app.erase(user="ada")
    assert (erased.runs, erased.events, erased.checkpoints) == (2, events, checkpoints)
    assert not any(folder.exists() for folder in folders)
    assert await stack.keys() == ["blobs:due"]


async def test_erase_during_the_move_leaves_no_bundle(stack):
    await turn(stack, await stack.publish(LOGS), "a")
    move = await begin_move(stack, "thread")
    await stack.app.erase(user="ada")
    await finish(stack, move)
    await until(lambda: not folder_of(stack, move.namespace).exists(), "the late upload to go")
    assert await stack.keys() == ["blobs:due"]


async def test_retention_deletes_bundles_and_keeps_a_named_threads_latest_state(stack):
    skill = await stack.publish(LOGS)
    await turn(stack, skill, "c", thread=None)
    await archive(stack)
    folders = [folder_of(stack, name) for name in await namespaces(stack)]
    for given in "ab":
        await turn(stack, skill, given)
    await archive(stack)
    await idle(stack)

    await until(lambda: not any(folder.exists() for folder in folders), "the bundles to go")
    assert await stack.runs.list() == []
    await archive(stack)
    assert len(await stack.threads.history("t")) == 1
    assert (await turn(stack, skill, "c")).output["log"] == ["a", "b", "c"]


@pytest.mark.parametrize("is_overtaken", [False, True])
async def test_archived_run_that_expires_leaves_its_journal_unless_a_later_one_succeeded(
    stack, is_overtaken
):
    run = await stack.run(PAYS, thread="t")
    assert (entries := await journals.of_run(stack.app._tenant, "t", run.id))
    if is_overtaken:  # This one expires first, since it needs nothing from the archive.
        assert (await stack.wait(await stack.runs.submit(run.skill, thread="t"))).output
    await archive(stack)
    await pass_days(stack, 31)

    async def has_expired():
        return not await stack.runs.list(outputs=False)

    await until(has_expired)
    left = await journals.of_stopped_runs(stack.app._tenant, "t")
    assert left == ([] if is_overtaken else entries)


async def test_workers_archive_by_themselves_and_what_was_encrypted_stays_so(own_stack, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    stack = await own_stack(blob_url=str(blobs), archive_after_seconds=0, encryption_key="k" * 32)
    stack.worker()
    run = await stack.run(LOGS, input={"given": "a secret "})

    async def is_archived():
        return not await history_in_redis(stack)

    await asyncio.sleep(0.05)
    await until(is_archived)
    stored = [gzip.decompress(path.read_bytes()) for path in blobs.glob(f"*/{bundle.NAME}")]
    assert [b"secret" in each for each in stored] == [False, False]
    assert await stack.runs.get(run.id) == run
