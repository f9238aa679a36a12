"""A worker dies or stalls, and its successor shares no local folder with it."""

import signal

from tests.support.commands import Command
from tests.support.deployment import until
from tests.support.workspaces import APPEND, forget_temporary_folder, texts

WORK = f"""{APPEND}
@effect
def convert(source):
    mark("converted")
    append("log", source.read_text())

@effect(idempotent=True)
async def render():
    append("out", "half")
    await gate()
    append("out", " and whole")

@task
def part():
    mark("part")
    append("log", "T")

def first(state):
    append("log", "1")

async def second(state):
    append("log", "2")
    convert(workspace() / "in")
    await part()
    append("log", "3")
    await render()
"""


def worker_on(stack, disk):
    disk.mkdir(exist_ok=True)
    environment = stack.cluster.environment() | {"TMPDIR": str(disk)}
    worker = Command(
        "worker", cwd=stack.folder, environment=environment, prepare=forget_temporary_folder
    )
    stack.cluster.workers.append(worker)
    return worker


def local_folders(disk):
    return list(disk.glob("stepwell-workspaces-*"))


async def test_a_successor_goes_on_with_the_files_of_the_last_finished_call(
    own_stack, blob_url, tmp_path
):
    stack = await own_stack(blob_url=blob_url, encryption_key="k" * 32)
    killed = worker_on(stack, tmp_path / "one")
    run = await stack.submit(WORK, thread="t", files={"in": b"E"})
    await stack.marked("gate")
    killed.kill()
    assert await texts(stack, "t") == {"in": "E", "log": "12ET"}
    stack.open()
    worker_on(stack, tmp_path / "two")
    assert (await stack.wait(run)).status == "succeeded"
    assert await texts(stack, "t") == {"in": "E", "log": "12ET3", "out": "half and whole"}
    assert stack.marks == ["converted", "part", "gate", "gate"]
    assert (len(local_folders(tmp_path / "one")), local_folders(tmp_path / "two")) == (1, [])
    key = stack.app._tenant.keys.key("thread", "t", "files")
    stored = await stack.backend.database.execute("LRANGE", key, 0, -1)
    assert stored
    assert not any(b'"log"' in change for change in stored)


async def test_a_worker_that_lost_its_lease_changes_no_file(own_stack, tmp_path):
    source = f"""{APPEND}
async def step(state):
    append("log", str(os.getpid()))
    mark("at work")
    await gate()
"""
    stack = await own_stack(blob_url=str(tmp_path))
    stalled = worker_on(stack, tmp_path / "one")
    run = await stack.submit(source, thread="t")
    await stack.marked("at work")
    stalled.send(signal.SIGSTOP)
    (orphan := tmp_path / "two/stepwell-workspaces-orphan").mkdir(parents=True)
    successor = worker_on(stack, tmp_path / "two")
    await until(lambda: not orphan.exists(), "a dead worker's folder to go")
    stack.open()
    await stack.wait(run)
    stalled.send(signal.SIGCONT)
    await until(lambda: not local_folders(tmp_path / "one"), "the stalled worker to give up")
    assert await texts(stack, "t") == {"log": str(successor.pid)}
