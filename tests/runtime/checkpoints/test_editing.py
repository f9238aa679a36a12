import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from stepwell import ConflictError, InvalidInputError, NotFoundError
from tests.runtime.checkpoints.graphs import (
    CHANNELS,
    chat,
    conversation,
    heard,
    on,
    put,
    say,
    text,
    values_of,
)

every_channel = pytest.mark.parametrize("channel", CHANNELS)


async def history(saver, thread):
    return [found async for found in saver.alist(on(thread))]


@every_channel
@pytest.mark.parametrize("turns", [2, 3, 8])
async def test_pruned_thread_goes_on_with_its_whole_conversation(new_saver, channel, turns):
    graph = chat(new_saver(), channel)
    await say(graph, "t", *range(turns))

    await new_saver().aprune(["t"])

    # A DeltaChannel keeps the way back to its last snapshot: five updates, in under three turns.
    assert len(await history(new_saver(), "t")) <= (8 if channel == "delta" else 1)
    assert await heard(chat(new_saver(), channel), "t") == conversation(*range(turns))
    assert await say(graph, "t", turns) == conversation(*range(turns + 1))


async def test_prune_sweeps_what_only_older_checkpoints_held(saver, stored):
    old = await put(saver, on("t"), {"document": text("old"), "kept": text("kept")})
    await saver.aput_writes(on("t", checkpoint_id="0"), [("lost", text("lost"))], "task")
    await put(saver, old, {"document": text("new"), "kept": text("kept")})

    await saver.aprune(["t"])

    parts = stored()["thread:t:parts"].decode(errors="replace")
    assert [name for name in ("old", "lost", "new", "kept") if text(name) in parts] == [
        "new",
        "kept",
    ]
    await saver.aprune(["t"], strategy="delete")
    assert stored() == {}


async def test_prune_keeps_writes_that_arrived_ahead_of_their_checkpoint(saver):
    first = await put(saver, await put(saver, on("t"), {}, id="1"), {}, id="2")
    await saver.aput_writes(on("t", checkpoint_id="3"), [("early", text(1))], "task")

    await saver.aprune(["t"])

    found = await saver.aget_tuple(await put(saver, first, {}, id="3"))
    assert found.pending_writes == [("task", "early", text(1))]


async def test_unknown_way_to_prune_removes_nothing(saver):
    await put(saver, on("t"), {"a": 1})

    with pytest.raises(InvalidInputError, match="keep_latest"):
        await saver.aprune(["t"], strategy="latest")

    assert await values_of(saver, on("t")) == {"a": 1}


@every_channel
async def test_copy_outlives_its_source(saver, new_saver, channel):
    await say(chat(saver, channel), "source", 1, 2, 3, 4)
    count = len(await history(saver, "source"))

    await saver.acopy_thread("source", "copy")
    await saver.adelete_thread("source")

    assert len(await history(saver, "copy")) == count
    assert await say(chat(new_saver(), channel), "copy", 5) == conversation(1, 2, 3, 4, 5)


@every_channel
async def test_fork_holds_nothing_that_came_later(saver, new_saver, stored, channel):
    graph = chat(saver, channel, nested=True)
    await say(graph, "source", 1, 2)
    point = (await saver.aget_tuple(on("source"))).checkpoint["id"]
    earlier = [found.checkpoint["id"] for found in await history(saver, "source")]
    await say(graph, "source", 3)

    await saver.fork("source", point, "fork")

    assert [found.checkpoint["id"] for found in await history(saver, "fork")] == earlier
    assert text(3).encode() not in stored()["thread:fork:parts"]
    assert await say(chat(new_saver(), channel, nested=True), "fork", 4) == conversation(1, 2, 4)
    assert await heard(graph, "source") == conversation(1, 2, 3)


async def test_fork_runs_the_next_step_and_its_subgraph_afresh(saver):
    ran = []

    def prepare(state):
        ran.append(state)
        return state

    inner = StateGraph(str).add_sequence([prepare, ("ask", lambda state: interrupt("?"))])
    outer = StateGraph(str).add_node("inner", inner.add_edge(START, "prepare").compile())
    graph = outer.add_edge(START, "inner").compile(saver)
    await graph.ainvoke("input", on("source"))
    point = (await saver.aget_tuple(on("source"))).checkpoint["id"]
    await graph.ainvoke(Command(resume="old"), on("source"))

    await saver.fork("source", point, "fork")
    await graph.ainvoke(None, on("fork"))

    assert await graph.ainvoke(Command(resume="new"), on("fork")) == "new"
    assert ran == ["input", "input"]


async def test_fork_leaves_out_other_branches_and_may_be_repeated(saver):
    root = await put(saver, on("t"), {}, id="1")
    await put(saver, root, {}, id="2")
    await put(saver, root, {}, id="3")

    await saver.fork("t", "3", "fork")
    await put(saver, on("fork", checkpoint_id="3"), {"moved": True}, id="4")
    await saver.fork("t", "3", "fork")

    assert [found.checkpoint["id"] for found in await history(saver, "fork")] == ["4", "3", "1"]
    assert await values_of(saver, on("fork")) == {"moved": True}


async def test_fork_from_an_unknown_checkpoint_is_refused(saver, stored):
    with pytest.raises(NotFoundError, match="no checkpoint 'nope'"):
        await saver.fork("t", "nope", "fork")
    assert stored() == {}


@every_channel
@pytest.mark.parametrize("nested", [False, True])
async def test_deleted_run_leaves_no_trace_in_its_thread(saver, new_saver, stored, channel, nested):
    graph = chat(saver, channel, nested=nested)
    await say(graph, "t", 1, 2)
    await say(graph, "t", 3, run="regretted")
    orphan = on("t", checkpoint_id="never-stored", run_id="regretted")
    await saver.aput_writes(orphan, [("messages", text(3))], "task")

    await new_saver().delete_runs("t", ["regretted"])

    everything = b"".join(stored().values())
    assert text(3).encode() not in everything and b"regretted" not in everything
    assert await say(graph, "t", 3, 4) == conversation(1, 2, 3, 4)


async def test_run_that_a_later_delta_is_rebuilt_from_cannot_be_deleted(saver):
    graph = chat(saver, "delta")
    await say(graph, "t", 1, 2)

    with pytest.raises(ConflictError, match="'messages', a DeltaChannel"):
        await saver.delete_runs("t", ["run-1"])

    assert await heard(graph, "t") == conversation(1, 2)


async def test_newest_checkpoint_stays_the_latest_when_a_clock_ran_behind(saver):
    ahead = await put(saver, on("t"), {"step": 1}, id="9")
    behind = await put(saver, ahead, {"step": 2}, id="5")
    assert await values_of(saver, on("t")) == {"step": 2}

    await put(saver, behind, {"step": 3}, id="6", run_id="regretted")
    await saver.delete_runs("t", ["regretted"])
    await saver.acopy_thread("t", "copy")
    await saver.aprune(["t"])

    assert await values_of(saver, on("t")) == await values_of(saver, on("copy")) == {"step": 2}
    await put(saver, on("copy", checkpoint_id="9"), {"step": 4}, id="a")
    assert await values_of(saver, on("copy")) == {"step": 4}
