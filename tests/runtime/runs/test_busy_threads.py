"""What is left of a thread's expired runs, while it has later ones."""

import asyncio
import random
from pathlib import Path

import pytest

from stepwell.blobs.changes import DROPPED, Change, first_needed, listing_of
from stepwell.blobs.listing import Node
from stepwell.core.errors import FencedError, NotFoundError
from stepwell.improve.replay.replay import replay
from stepwell.runtime.checkpoints import scripts, sweeping
from stepwell.runtime.fence import Fence
from stepwell.runtime.files import log
from stepwell.runtime.runs.program import bare_checkpointer
from stepwell.runtime.runs.submission import Submission, submit
from stepwell.runtime.worker import reconciler, trimming
from stepwell.skills.reading.folder import read_skill
from tests.runtime.runs.test_idle_threads import DAY, turn
from tests.support.deployment import until, write_skill

OVERWRITES = """
import random
async def work(state):
    text = random.Random(state["given"]).randbytes(25_000).hex()
    before = (workspace() / "last").read_text() if state.get("result") else ""
    assert before == state.get("result", "")
    if state["given"] == "held":
        await gate()
    (workspace() / "last").write_text(text)
    return {"result": text}
"""


def text_of(given):
    return random.Random(given).randbytes(25_000).hex()


def key(stack, *parts):
    return stack.app._tenant.keys.key("thread", "t", *parts)


async def expire(stack, *runs):
    """And wait until the thread has been trimmed, as far as it can be now."""
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    scores = [part for n, run in enumerate(runs) for part in (DAY + n, run.id)]
    await execute("ZADD", keys.key("ended"), *scores)
    await stack.wake_reconcilers()

    async def is_trimmed():
        is_left = await execute("EXISTS", *(keys.key("run", run.id) for run in runs))
        return not is_left and int(await execute("HGET", key(stack), "trim_at") or 2**60) > 2**40

    await until(is_trimmed, "the thread to be trimmed")


async def branch(stack, skill, checkpoint):
    request = Submission.of(skill, {"given": "x"}).request | {"checkpoint": checkpoint}
    return await stack.wait(await submit(stack.app._tenant, Submission(skill, request, thread="t")))


async def stored_bytes(stack):
    execute, total = stack.backend.database.execute, 0
    for name in ("checkpoints", "writes", "parts", "payloads", "file_positions"):
        total += sum(map(len, await execute("HVALS", key(stack, name))))
    for read in (("LRANGE", "files", 0, -1), ("SMEMBERS", "payload_uses")):
        total += sum(map(len, await execute(read[0], key(stack, read[1]), *read[2:])))
    return total


async def blobs(stack):
    found = await log.read(stack.app._tenant, "t")
    return await asyncio.to_thread(stack.backend.blobs(found.namespace).stored)


async def is_replayed_unchanged(stack, skill, source, runs):
    folder = write_skill(stack.folder / "replayed" / skill, source)
    report = await replay(stack.app, read_skill(folder), [run.id for run in runs])
    return (report.changed, report.skipped, report.replayed) == ([], [], len(runs))


async def test_a_thread_whose_runs_overwrite_its_state_and_files_levels_off(stack):
    skill = await stack.publish(OVERWRITES)
    runs, sizes = [await turn(stack, skill, n) for n in range(2)], []
    for n in range(2, 6):
        runs.append(await turn(stack, skill, n))
        await expire(stack, runs.pop(0))
        sizes.append(await stored_bytes(stack))
        assert len(await blobs(stack)) == 3  # Those of two runs, and what the first began with.
    assert max(sizes) < 1.01 * sizes[0] < 320_000

    for n, run in zip((4, 5), runs, strict=True):
        assert (await stack.runs.get(run.id)).output["result"] == text_of(n)
        [finished] = await stack.events(run, "step_finished")
        assert finished.data["update"] == {"result": text_of(n)}
    assert await is_replayed_unchanged(stack, skill, OVERWRITES, runs)
    fork = await stack.wait(await stack.runs.fork(runs[0].id))
    assert await stack.app.files.get(fork.thread, "last") == text_of(4).encode()
    assert (await turn(stack, skill, 0, thread=fork.thread)).status == "succeeded"
    # Content that was dropped, and that this worker once knew to be stored, is stored again.
    assert (await turn(stack, skill, 0)).output["result"] == text_of(0)
    assert await stack.app.files.get("t", "last") == text_of(0).encode()


async def test_a_run_at_work_delays_only_the_move_of_the_files(stack):
    skill = await stack.publish(OVERWRITES)
    old = [await turn(stack, skill, n) for n in range(4)]
    before = await stored_bytes(stack)
    await stack.runs.submit(skill, {"given": "held"}, thread="t")
    following = await stack.runs.submit(skill, {"given": 0}, thread="t")
    await stack.marked("gate")
    await expire(stack, *old)
    assert await stored_bytes(stack) < before / 4
    assert len(await blobs(stack)) == 4

    stack.open()
    assert (await stack.wait(following)).status == "succeeded"
    assert len(await blobs(stack)) == 3
    assert await stack.app.files.get("t", "last") == text_of(0).encode()


async def test_deleting_a_thread_deletes_the_namespace_that_it_was_about_to_move_to(stack):
    skill = await stack.publish(OVERWRITES)
    old = [await turn(stack, skill, n) for n in range(2)]
    await stack.runs.submit(skill, {"given": "held"}, thread="t")
    await stack.marked("gate")
    await expire(stack, *old)
    namespace = await stack.backend.database.execute("HGET", key(stack), "next_files")
    folder = Path(stack.cluster.settings["blob_url"], namespace.decode())
    assert folder.exists()
    await stack.threads.delete("t")
    await until(lambda: not folder.exists(), "the namespace to go")


REMEMBERS = """
from langgraph.channels.delta import DeltaChannel
def extend(state, writes): return [*(state or []), *(x for w in writes for x in w)]
class Outer(State):
    deltas: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]
class Inner(TypedDict, total=False):
    given: Any
    seen: Annotated[list, operator.add]
    result: Any
def note(inner: Inner): return {"seen": [inner["given"]], "result": inner["seen"]}
def one(step, **options):
    return StateGraph(Inner).add_node("a", step).add_edge(START, "a").compile(**options)
def add(outer: Outer): return {"deltas": [outer["given"]]}
graph = StateGraph(Outer).add_node("keeps", one(note, checkpointer=True)).add_node(add)
graph.add_node("once", one(lambda inner: {})).add_edge("keeps", "once").add_edge("once", "add")
graph.add_conditional_edges(START, lambda outer: "keeps" if outer["given"] in "abz" else "once")
"""


async def test_deltas_and_subgraphs_that_remember_serve_the_next_run_a_replay_and_a_fork(stack):
    skill = await stack.publish(REMEMBERS)
    runs = [await turn(stack, skill, given) for given in "abcdefz"]
    history = await stack.threads.history("t", limit=100)
    await expire(stack, *runs[:5])

    left = await stack.threads.history("t", limit=100)
    assert len(left) < len(history) * 0.6
    assert left == history[: len(left)]
    assert await is_replayed_unchanged(stack, skill, REMEMBERS, runs[5:])
    fork = await stack.wait(await stack.runs.fork(runs[5].id))
    output = (await turn(stack, skill, "z", thread=fork.thread)).output
    assert (output["deltas"], output["result"]) == (list("abcdefz"), list("ab"))
    output = (await turn(stack, skill, "z")).output
    assert (output["deltas"], output["result"]) == (list("abcdefzz"), list("abz"))


TWO_DELTAS = """
from langgraph.channels.delta import DeltaChannel
def extend(state, writes): return [*(state or []), *(x for w in writes for x in w)]
class Outer(State):
    often: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    seldom: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]
class Inner(TypedDict, total=False):
    given: Any
    seen: Annotated[list, operator.add]
    result: Any
def note(inner: Inner): return {"seen": [inner["given"]], "result": inner["seen"]}
keeps = StateGraph(Inner).add_node(note).add_edge(START, "note").compile(checkpointer=True)
def add(outer: Outer): return {"often": [outer["given"]], "seldom": [outer["given"]]}
graph = StateGraph(Outer).add_node("keeps", keeps).add_node(add)
graph.add_edge(START, "keeps").add_edge("keeps", "add")
"""


async def test_a_checkpoint_that_stays_for_a_later_ones_deltas_is_whole_or_is_gone(stack):
    skill = await stack.publish(TWO_DELTAS)
    runs = [await turn(stack, skill, given) for given in "abcdefgh"]
    history = await stack.threads.history("t", limit=100)
    await expire(stack, *runs[:7])

    left = await stack.threads.history("t", limit=100)
    assert left == history[: len(left)]
    assert left[-1].values["often"] == list("abcdef")
    with pytest.raises(NotFoundError, match="no longer kept"):
        await stack.runs.fork(runs[7].id, checkpoint=history[len(left)].id)
    refused = await branch(stack, skill, history[len(left)].id)
    assert "no longer kept" in refused.error
    fork = await stack.wait(await stack.runs.fork(runs[7].id, checkpoint=left[-1].id))
    output = (await turn(stack, skill, "z", thread=fork.thread)).output
    assert (output["often"], output["result"]) == (list("abcdefz"), list("abcdef"))


async def test_rolling_back_a_branch_returns_to_the_last_state_of_the_expired_runs(stack):
    skill = await stack.publish("def work(state): return {'log': [state['given']]}")
    runs = [await turn(stack, skill, given) for given in "abc"]
    history = await stack.threads.history("t", limit=100)
    start = next(it.id for it in history if it.run == runs[0].id)
    branched = await branch(stack, skill, start)
    assert branched.output["log"] == list("ax")
    await expire(stack, *runs)
    await stack.app._tenant.execute("SADD", key(stack, "discards"), branched.id)
    assert (await turn(stack, skill, "d")).output["log"] == list("abcd")


UNDONE = """
@effect
def release(result): ...
@effect(undo=release)
def hold(): ...
def work(state):
    if state["given"] == "fails":
        hold()
        raise ValueError
"""


async def test_a_run_that_was_undone_is_forgotten_with_its_last_checkpoint(stack):
    skill = await stack.publish(UNDONE)
    runs = [await turn(stack, skill, given) for given in ("fails", "fails", "works")]
    for run in runs[:2]:
        await stack.wait(await stack.runs.undo(run.id))
    await expire(stack, *runs[:2])
    assert await stack.app._tenant.execute("HKEYS", key(stack, "undone")) == [runs[1].id.encode()]


async def test_a_fork_that_has_yet_to_start_keeps_the_checkpoint_of_an_expired_run(stack):
    skill = await stack.publish(OVERWRITES)
    runs = [await turn(stack, skill, n) for n in range(4)]
    await stack.publish(OVERWRITES, 'queue = "unserved"', name=skill)
    fork = await stack.runs.fork(runs[1].id, version="latest")
    await expire(stack, *runs[:3])
    stack.worker("--queue", "unserved")
    assert (await stack.wait(fork)).output["result"] == text_of(1)
    assert await stack.app.files.get(fork.thread, "last") == text_of(1).encode()
    stack.cluster.workers.pop().kill()


async def test_an_idle_thread_is_not_pruned_until_its_fork_has_started(stack):
    skill = await stack.publish(OVERWRITES)
    runs = [await turn(stack, skill, n) for n in range(2)]
    await stack.publish(OVERWRITES, 'queue = "unserved"', name=skill)
    fork = await stack.runs.fork(runs[0].id, version="latest")
    await expire(stack, *runs)
    await reconciler._prune(stack.app._tenant, "t")
    assert runs[0].id in {it.run for it in await stack.threads.history("t")}

    await stack.runs.cancel(fork.id)
    await reconciler._prune(stack.app._tenant, "t")
    assert {it.run for it in await stack.threads.history("t")} == {runs[1].id}


async def test_payloads_stay_until_the_last_run_that_recorded_none_has_expired(stack):
    skill = await stack.publish(OVERWRITES)
    runs = [await turn(stack, skill, n) for n in range(3)]
    execute, keys = stack.backend.database.execute, stack.app._tenant.keys
    uses = await execute("SMEMBERS", key(stack, "payload_uses"))
    unrecorded = [use for use in uses if use.endswith(runs[1].id.encode())]
    await execute("SREM", key(stack, "payload_uses"), *unrecorded)
    await execute("HSET", keys.key("run", runs[1].id), "format", 1)
    parts = await execute("HLEN", key(stack, "payloads"))

    await expire(stack, runs[0])
    assert (await stack.runs.get(runs[1].id)).output["result"] == text_of(1)
    await expire(stack, runs[1])
    assert await execute("HLEN", key(stack, "payloads")) == parts / 3


async def begin_trim(stack):
    tenant = stack.app._tenant
    await tenant.execute("HSET", key(stack), "expired", 1)
    assert await trimming._begin_trim(tenant, "t", 1, 60)
    return bare_checkpointer(tenant, Fence("t:trimmer", 1)).thread("t")


async def test_a_part_that_a_run_takes_up_again_during_a_sweep_stays(stack, monkeypatch):
    skill = await stack.publish(OVERWRITES)
    first, *_ = [await turn(stack, skill, n) for n in range(3)]
    thread, drop_parts, later = await begin_trim(stack), scripts.drop_parts, []
    records = (await thread.lineage()).records
    places = [str(it.place) for it in records.values() if it.metadata["step"] < 4]
    await scripts.drop_checkpoints(thread.redis, "t", thread.fence, places)

    async def overtaken(*arguments):
        later.append(await turn(stack, skill, 0))
        return await drop_parts(*arguments)

    monkeypatch.setattr(scripts, "drop_parts", overtaken)
    await sweeping.sweep_parts(thread)
    assert len(later) == 1
    assert (await stack.threads.history("t", limit=1))[0].values == first.output


async def test_a_fork_stops_a_trim_that_is_under_way(stack):
    run = await turn(stack, await stack.publish(OVERWRITES), 0)
    thread = await begin_trim(stack)
    await stack.runs.fork(run.id)
    with pytest.raises(FencedError):
        await scripts.drop_checkpoints(thread.redis, "t", thread.fence, [])


def random_log(chance):
    changes, run = [], 0
    for at in range(40):
        run += chance.random() < 0.3
        files = {chance.choice("abc"): Node("file", str(at))}
        earlier, name = max(at - chance.randrange(4), 0), f"run {run}"
        step = {"run": name, "step": f"{name} {chance.randrange(2)}", "start": earlier}
        options = [
            Change("put", files),
            *(Change(kind, files, seen=earlier, **step) for kind in ("step", "step", "call")),
            Change("rewind", seen=earlier, run=chance.choice([name, ""])),
            Change("rollback", run=f"run {run - chance.randrange(2)}"),
        ]
        changes.append(chance.choice(options))
    return changes


def test_a_base_changes_no_listing_from_the_needed_position_on():
    cuts = 0
    for seed in range(300):
        chance = random.Random(seed)
        changes, position = random_log(chance), chance.randrange(20, 41)
        if cut := first_needed(changes, position, {"run 9"}):
            base = Change("base", listing_of(changes[:cut]))
            trimmed = [*[DROPPED] * (cut - 1), base, *changes[cut:]]
            rollback = Change("rollback", run="run 9")
            for end in range(position, 41):
                assert listing_of(trimmed[:end]) == listing_of(changes[:end]), seed
            assert listing_of([*trimmed, rollback]) == listing_of([*changes, rollback]), seed
            cuts += 1
    assert cuts > 50
