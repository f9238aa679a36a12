"""What a step finds in its workspace, across replays, retries and the steps inside it."""

import sys

import pytest

from stepwell.testing import run_skill
from tests.support.deployment import write_skill

HELPERS = """
from langchain_core.tools import tool

def append(name, text, folder=None):
    with ((folder or workspace()) / name).open("a") as file:
        file.write(text)

def read(name):
    return (workspace() / name).read_text()

def chain(*steps):
    return StateGraph(State).add_sequence(steps).add_edge(START, steps[0].__name__)

tries = []
"""


@pytest.fixture
def play(tmp_path):
    def play(source, manifest="", **options):
        indented = "".join(f"        {line}\n" for line in HELPERS.splitlines())
        return run_skill(write_skill(tmp_path / "skill", indented + source, manifest), **options)

    return play


def test_files_go_in_and_come_out_through_sync_and_async_steps(play):
    result = play(
        """
        def first(state):
            append("data/in.csv", "b")
            (workspace() / "old").unlink()
            return {"given": str(workspace())}

        async def second(state):
            append("out.txt", read("data/in.csv"))
            return {"result": os.path.exists(state["given"])}
        """,
        files={"data/in.csv": b"a", "old": b""},
    )
    assert result.files == {"data/in.csv": b"ab", "out.txt": b"ab"}
    assert result.output["result"] is False


def test_a_replay_doubles_nothing_and_puts_back_what_each_call_did(play):
    result = play(
        """
        @effect
        def fetch():
            append("log", "E")

        @effect
        async def breaks():
            append("log", "F")
            raise KeyError

        @tool
        def outer() -> str:
            "Makes a call of its own."
            fetch()
            append("other", "T")
            return "done"

        async def step(state):
            append("log", "1")
            fetch()
            ask("first")
            try:
                await breaks()
            except KeyError:
                append("log", read("log")[-1].lower())
            outer.invoke({})
            ask("second")
            append("log", "2")
        """,
        answers=[1, 2],
    )
    assert result.files == {"log": b"1EFfE2", "other": b"T"}
    assert [call["name"] for call in result.effects] == ["fetch", "breaks", "outer", "fetch"]


def test_a_path_is_the_same_argument_in_another_folder_and_a_recorded_one_moves_there(play):
    result = play(
        """
        @effect
        def convert(source, command):
            source.with_suffix(".txt").write_text("converted")
            return {"paths": [source.with_suffix(".txt")], "text": str(source.parent)}

        def step(state):
            made = convert(workspace() / "a.pdf", f"convert {workspace()}/a.pdf")
            ask("go on?")
            return {"result": [made["paths"][0].read_text(), made["text"] == str(workspace())]}
        """,
        answers=[True],
    )
    assert (result.output["result"], len(result.effects)) == (["converted", True], 1)


def test_a_failed_attempt_leaves_nothing_but_what_its_effects_did(play):
    result = play(
        """
        @effect
        def fetch():
            append("fetched", "E")

        def step(state):
            append("log", "1")
            fetch()
            tries.append(1)
            if len(tries) < 3:
                append("litter", "x")
                raise ConnectionError
        """,
        "retries = 2",
    )
    assert result.files == {"log": b"1", "fetched": b"E"}


@pytest.mark.parametrize("kind", ["effect", "task"])
def test_a_replay_keeps_what_a_call_undid_of_its_steps_own_changes(play, kind):
    result = play(
        f"""
        @{kind}
        async def build(folder):
            (folder / "scratch").unlink()
            (folder / "out").write_text("built")

        async def step(state):
            append("scratch", "x")
            (workspace() / "out").unlink()
            await build(workspace())
            ask("go on?")
        """,
        files={"out": b"built"},
        answers=[True],
    )
    assert (result.status, result.files) == ("succeeded", {"out": b"built"})


@pytest.mark.parametrize("between", ["pass", "ask('go on?')"])
def test_a_failed_run_keeps_what_was_written_before_a_call_that_raised(play, between):
    result = play(
        f"""
        @effect
        def send(works):
            assert works

        def step(state):
            append("report", "whole")
            try:
                send(False)
            except AssertionError:
                {between}
            send(True)
            raise KeyError
        """,
        answers=[True] * (between != "pass"),
    )
    assert (result.status, result.files) == ("failed", {"report": b"whole"})


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who is writing a file.")
@pytest.mark.parametrize("kind", ["effect", "task"])
@pytest.mark.parametrize(("end", "log"), [("raise KeyError", b"old "), ("pass", b"old half rest")])
def test_a_call_does_not_save_the_file_that_another_is_writing(play, kind, end, log):
    result = play(
        f"""
        begun, saved = asyncio.Event(), asyncio.Event()

        @{kind}
        async def slow(folder):
            with (folder / "log").open("ab", buffering=0) as file:
                file.write(b"half")
                begun.set()
                await saved.wait()
                {end}
                file.write(b" rest")

        @{kind}
        async def quick(folder):
            await begun.wait()
            append("quick", "done", folder)

        async def step(state):
            writing = asyncio.ensure_future(slow(workspace()))
            await quick(workspace())
            saved.set()
            await writing
            ask("go on?")
        """,
        files={"log": b"old "},
        answers=[True] * (end == "pass"),
    )
    assert result.files == {"log": log, "quick": b"done"}


@pytest.mark.parametrize("kind", ["effect", "task"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_replayed_call_brings_its_file_that_another_call_had_saved(play, kind, fails):
    result = play(
        f"""
        written, saved = asyncio.Event(), asyncio.Event()

        @{kind}
        async def slow(folder):
            append("made", "whole", folder)
            written.set()
            await saved.wait()

        @effect(retry_on=(ConnectionError,))
        async def quick():
            if {fails} and len(tries) == 1:
                raise ConnectionError

        async def first():
            await slow(workspace())
            return read("made")

        async def step(state):
            tries.append(1)
            making = asyncio.ensure_future(first())
            await (written.wait() if len(tries) == 1 else making)
            try:
                await quick()
            finally:
                saved.set()
                await making
            ask("go on?")
            return {{"result": making.result()}}
        """,
        "retries = 1",
        answers=[True],
    )
    assert (result.error, result.files) == (None, {"made": b"whole"})


PARALLEL = """
        async def slow(state):
            append("slow", "half")
            await asyncio.sleep(0.2)
            {slow}

        async def quick(state):
            await asyncio.sleep(0.05)
            assert not (workspace() / "slow").exists()
            append("quick", "done")

        graph = StateGraph(State).add_node(slow).add_node(quick)
        graph.add_edge(START, "slow").add_edge(START, "quick")
"""


def test_a_parallel_step_does_not_save_anothers_half_written_file(play):
    assert play(PARALLEL.format(slow="raise KeyError")).files == {"quick": b"done"}


def test_the_parallel_steps_of_a_subgraph_as_a_node_work_apart_too(play):
    outer = """
        graph = StateGraph(State).add_node("inner", graph.compile()).add_edge(START, "inner")
    """
    assert play(PARALLEL.format(slow="raise KeyError") + outer).files == {"quick": b"done"}


def test_parallel_steps_that_change_one_path_fail_the_run_unless_they_agree(play):
    result = play(PARALLEL.format(slow="append('quick', 'other')"))
    assert "changed 'quick' in the workspace, and so did a step that ran beside it" in result.error
    result = play(PARALLEL.format(slow="append('quick', 'done')"))
    assert result.files == {"quick": b"done", "slow": b"half"}


@pytest.mark.parametrize("checkpointer", [None, False])
def test_a_subgraph_and_its_caller_see_each_others_files_across_pauses(play, checkpointer):
    result = play(
        f"""
        def one(state):
            append("log", "a")

        def two(state):
            append("log", "b")
            ask("inside")

        inner = chain(one, two).compile(checkpointer={checkpointer})

        def outer(state):
            append("log", "1")
            inner.invoke({{}})
            append("log", "2")
            ask("outside")
            tries.append(1)
            if len(tries) == 1:
                raise ConnectionError

        graph = chain(outer)
        """,
        "retries = 1",
        answers=[1, 2],
    )
    assert (result.error, result.files) == (None, {"log": b"1ab2"})


@pytest.mark.parametrize("outermost", ["middle", "chain(calls)"])
def test_a_subgraph_as_a_node_keeps_its_files_across_a_pause_and_a_retry(play, outermost):
    result = play(
        f"""
        def one(state):
            append("log", "a")

        def two(state):
            append("log", "b")
            ask("go on?")

        def three(state):
            append("log", "c")
            tries.append(1)
            if len(tries) == 1:
                raise ConnectionError

        def around(inner):
            return StateGraph(State).add_node("inner", inner).add_edge(START, "inner").compile()

        middle = around(around(chain(one, two, three).compile()))

        def calls(state):
            middle.invoke({{}})

        graph = {outermost}
        """,
        "retries = 1",
        answers=[True],
    )
    assert (result.error, result.files) == (None, {"log": b"abc"})


def test_a_subgraph_as_a_node_keeps_its_files_when_it_leaves_by_a_command(play):
    result = play(
        """
        def one(state):
            append("log", "a")

        def leave(state):
            append("log", "b")
            return Command(graph=Command.PARENT, goto="last")

        def last(state):
            append("log", "c")

        graph = StateGraph(State).add_node("inner", chain(one, leave).compile()).add_node(last)
        graph.add_edge(START, "inner")
        """
    )
    assert result.files == {"log": b"abc"}


def test_tasks_work_apart_and_a_replay_brings_their_files(play):
    result = play(
        """
        @task
        async def part(name):
            append(name, read("in"))
            await asyncio.sleep(0.05)
            if name == "broken":
                raise KeyError

        @task
        def into(folder):
            append("given", "x", folder)

        @entrypoint()
        async def graph(input):
            append("in", "1")
            await asyncio.gather(*map(part, ["a", "b", "broken"]), return_exceptions=True)
            await into(workspace())
            ask("go on?")
            return read("a") + read("b") + read("given")
        """,
        answers=[True],
    )
    assert (result.output, sorted(result.files)) == ("11x", ["a", "b", "given", "in"])


def test_parallel_tasks_that_change_one_path_fail(play):
    result = play(
        """
        @task
        async def part(text):
            append("out", text)
            await asyncio.sleep(0.2)

        @entrypoint()
        async def graph(input):
            await asyncio.gather(part("a"), part("b"))
        """
    )
    assert "changed 'out' in the workspace" in result.error


def test_a_waiting_step_shows_what_it_and_its_subgraph_have_written(play):
    result = play(
        """
        def review(state):
            append("draft", "2")
            interrupt("fine?")

        inner = chain(review).compile()

        def outer(state):
            append("draft", "1")
            append("notes", "n")
            inner.invoke({})

        graph = chain(outer)
        """
    )
    assert (result.status, result.files) == ("waiting", {"draft": b"12", "notes": b"n"})


@pytest.mark.parametrize("pausing", ["one", "two"])
def test_a_file_that_a_subgraphs_step_made_in_a_call_and_deleted_is_not_shown(play, pausing):
    result = play(
        f"""
        @effect
        def fetch():
            append("scratch", "x")

        def one(state):
            fetch()
            (workspace() / "scratch").unlink()
            if {pausing} is one:
                ask("go on?")

        def two(state):
            ask("go on?")

        inner = chain(one, two).compile()
        graph = StateGraph(State).add_node("inner", inner).add_edge(START, "inner")
        """
    )
    assert (result.status, result.files) == ("waiting", {})


def test_a_step_that_used_files_is_not_served_from_the_cache(play):
    result = play(
        """
        from langgraph.types import CachePolicy

        @task(cache_policy=CachePolicy())
        def count():
            append("log", "x")

        @entrypoint()
        def graph(input):
            count().result()
            count().result()
        """
    )
    assert result.files == {"log": b"xx"}


def test_a_child_run_has_a_workspace_of_its_own(play, tmp_path):
    source = "def step(state):\n    return {'result': os.listdir(workspace())}"
    write_skill(tmp_path / "child", source)
    result = play(
        """
        async def step(state):
            return await call_skill("child", {})
        """,
        files={"private": b""},
    )
    assert result.output["result"] == []


def test_a_step_past_a_limit_fails_and_a_tool_can_take_its_change_back(play, monkeypatch):
    monkeypatch.setenv("STEPWELL_WORKSPACE_BYTES", "10")
    result = play(
        """
        from stepwell.graphs.step.workspace import lent

        async def careful(state):
            try:
                async with lent() as loan:
                    append("kept", "x" * 20, loan.path)
                    await loan.keep()
            except InvalidInputError:
                append("kept", "b")

        def careless(state):
            append("large", "x" * 20)
        """,
        files={"kept": b"a"},
    )
    assert "careless" in result.error
    assert "STEPWELL_WORKSPACE_BYTES" in result.error
    assert result.files == {"kept": b"ab"}
