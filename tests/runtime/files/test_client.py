import asyncio
import io
import os
import uuid

import pytest

import stepwell
from stepwell import ConflictError, InvalidInputError, NotFoundError
from tests.support.workspaces import APPEND, APPENDER, holders, texts


async def test_every_kind_of_content_goes_in_and_out(stack, tmp_path):
    files, data = stack.app.files, os.urandom(2_500_000)
    (source := tmp_path / "source").write_bytes(data)

    async def stream():
        yield data[:7]
        yield data[7:]

    with source.open("rb") as whole, source.open("rb") as rest:
        rest.read(5)
        given = {"bytes": data, "path": source, "file": whole, "io": io.BytesIO(data)}
        for name, content in (given | {"stream": stream(), "rest": rest, "empty": b""}).items():
            await files.put("t", f"./in//{name}", content, user="ada")
    assert (await stack.threads.get("t")).user == "ada"
    for name in [*given, "stream"]:
        assert await files.get("t", f"in/{name}") == data
    assert (await files.get("t", "in/rest"), await files.get("t", "in/empty")) == (data[5:], b"")
    assert (await files.download("t", "in/io", tmp_path / "out")).size == len(data)
    assert (tmp_path / "out").read_bytes() == data
    await files.put("t", "index", b"", executable=True)
    await files.delete("t", "in")
    assert [(it.path, it.executable) for it in await files.list("t")] == [("index", True)]


def test_the_sync_client_has_the_same_calls(files_cluster):
    with stepwell.connect_sync(**files_cluster.settings, tenant=uuid.uuid4().hex) as app:
        app.files.put("t", "a", b"rows")
        assert [app.files.get("t", "a"), *app.files.stream("t", "a")] == [b"rows", b"rows"]


async def test_bad_requests_are_refused_and_change_nothing(stack, tmp_path):
    files = stack.app.files
    await files.put("t", "data/a", b"rows", user="ada")
    for error, cause, call in [
        (InvalidInputError, "no path inside", files.put("new", "../a", b"")),
        (InvalidInputError, "cannot be a str", files.put("new", "a", "text")),
        (InvalidInputError, "cannot be a str", files.put("new", "a", io.StringIO("text"))),
        (NotFoundError, "Cannot read", files.put("new", "a", tmp_path / "absent")),
        (ConflictError, "another user", files.put("t", "a", b"", user="eve")),
        (ConflictError, "is a folder", files.put("t", "data", b"")),
        (ConflictError, "is a file", files.put("t", "data/a/b", b"")),
        (NotFoundError, "is a folder", files.get("t", "data")),
        (NotFoundError, "no file", files.delete("t", "b")),
        (NotFoundError, "no thread", files.list("new")),
        (NotFoundError, "no file", files.download("t", "b", tmp_path / "out")),
        (InvalidInputError, "same path", stack.runs.submit("any", files={"a": b"", "./a": b""})),
        (InvalidInputError, "same path", stack.runs.submit("any", files={"a": b"", "a/b": b""})),
    ]:
        with pytest.raises(error, match=cause):
            await call
    assert await texts(stack, "t") == {"data/a": "rows"}
    assert not any(tmp_path.iterdir())


async def test_the_limits_count_the_whole_workspace_and_stop_an_endless_stream(own_stack, tmp_path):
    stack = await own_stack(blob_url=str(tmp_path), workspace_bytes=10, workspace_files=2)

    async def endless():
        while True:
            yield b"x"

    await stack.app.files.put("t", "a", b"123456")
    await stack.app.files.put("t", "a", b"1234567")
    for path, content in (("b", b"1234"), ("b", endless()), ("b/c", b"")):
        with pytest.raises(InvalidInputError, match="STEPWELL_WORKSPACE_"):
            await stack.app.files.put("t", path, content)


async def test_a_damaged_blob_is_not_served_and_another_put_mends_it(stack, tmp_path):
    files, data = stack.app.files, os.urandom(9)
    await files.put("t", "a", data)
    holders(stack, data)[0].write_bytes(b"other")
    with pytest.raises(InvalidInputError, match="put the file again"):
        await files.download("t", "a", tmp_path / "out")
    assert not any(tmp_path.iterdir())
    await files.put("t", "a", data)
    assert await files.get("t", "a") == data


async def test_puts_at_the_same_time_are_all_kept(stack):
    await asyncio.gather(*(stack.app.files.put("t", f"{n}", b"%d" % n) for n in range(20)))
    assert await texts(stack, "t") == {str(n): str(n) for n in range(20)}


async def test_a_runs_files_appear_when_it_starts(stack):
    skill = await stack.publish(APPENDER)
    waiting = await stack.wait(await stack.runs.submit(skill, {"given": "?"}, thread="t"))
    queued = await stack.runs.submit(skill, {"given": "b"}, thread="t", files={"log": b"new:"})
    assert await texts(stack, "t") == {"log": "?."}
    await stack.answer(waiting, True)
    await stack.wait(queued)
    assert await texts(stack, "t") == {"log": "new:b."}


async def test_files_count_towards_the_idempotency_key_and_go_with_a_refused_run(stack):
    skill, kept, refused = await stack.publish(APPENDER), os.urandom(9), os.urandom(9)

    def submit(content, **options):
        return stack.runs.submit(skill, {"given": "?"}, thread="t", files={"a": content}, **options)

    first = await stack.wait(await submit(kept, idempotency_key="k"))
    assert (await submit(kept, idempotency_key="k")).id == first.id
    for options in ({"idempotency_key": "k"}, {"if_busy": "reject"}, {"user": "eve"}):
        with pytest.raises(ConflictError):
            await submit(refused, **options)
    assert not holders(stack, refused)
    await submit(refused)
    assert holders(stack, refused)
    await stack.threads.delete("t")
    assert not holders(stack, refused)


REVIEW = f"""{APPEND}
@effect
def send(path):
    mark("sent " + path.read_text())

def step(state):
    append("draft", "1")
    ask("first?")
    append("draft", "2")
    send(workspace() / "draft")
    interrupt("second?")
    return {{"result": sorted(os.listdir(workspace()))}}
"""


async def test_a_person_reads_and_edits_the_draft_of_a_waiting_step(stack):
    run = await stack.run(REVIEW, thread="t")
    assert await texts(stack, "t") == {"draft": "1"}
    await stack.app.files.put("t", "draft", b"edited")
    await stack.answer(run, True)
    assert await texts(stack, "t") == {"draft": "edited2"}
    await stack.app.files.put("t", "draft", b"final")
    await stack.app.files.put("t", "extra", b"")
    assert (await stack.answer(run, True)).output["result"] == ["draft", "extra"]
    assert await texts(stack, "t") == {"draft": "final", "extra": ""}
    assert stack.marks == ["sent edited2"]


async def test_a_cancelled_run_leaves_what_its_effects_did_and_no_draft(stack):
    await stack.runs.cancel((await stack.run(REVIEW, thread="early")).id)
    await stack.runs.cancel((await stack.answer(await stack.run(REVIEW, thread="late"), True)).id)
    assert (await texts(stack, "early"), await texts(stack, "late")) == ({}, {"draft": "12"})


async def test_a_put_while_a_step_is_at_work_is_not_lost(stack):
    source = f"""{APPEND}
async def step(state):
    append("both.txt", "step")
    (workspace() / "deleted").unlink()
    mark("at work")
    await gate()
"""
    run = await stack.submit(source, thread="t", files={"deleted": b"old"})
    await stack.marked("at work")
    for path in ("both.txt", "deleted", "other"):
        await stack.app.files.put("t", path, b"client")
    stack.open()
    await stack.wait(run)
    found = await texts(stack, "t")
    assert found.pop(next(path for path in found if path.startswith("both.conflict-"))) == "step"
    assert found == dict.fromkeys(["both.txt", "deleted", "other"], "client")


async def test_a_retry_gets_the_file_that_an_operator_has_corrected(stack):
    source = f"""{APPEND}
@effect
def start():
    append("log", "E")

def step(state):
    start()
    return {{"result": int((workspace() / "number").read_text())}}
"""
    run = await stack.run(source, thread="t", files={"number": b"one"})
    await stack.app.files.put("t", "number", b"1")
    assert (await stack.wait(await stack.runs.retry(run.id))).output["result"] == 1
    assert await texts(stack, "t") == {"log": "E", "number": "1"}


async def test_a_link_is_neither_listed_nor_served(stack):
    source = "def step(state):\n    (workspace() / 'link').symlink_to('a')"
    await stack.run(source, thread="t", files={"a": b"rows"})
    assert await texts(stack, "t") == {"a": "rows"}
    with pytest.raises(NotFoundError, match="is a link"):
        await stack.app.files.get("t", "link")
