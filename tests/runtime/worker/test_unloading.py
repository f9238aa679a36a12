"""What workers and servers keep of the versions that they have imported."""

import asyncio
from pathlib import Path

from stepwell.blobs.folder import remove_orphans
from stepwell.runtime.runs.program import free_versions, program_of
from tests.support.deployment import until

VERSION = """
import weakref
from contextlib import asynccontextmanager
from pathlib import Path
from pydantic import BaseModel

NOTES = Path(os.environ.get("PROBE_FOLDER", "/nowhere"))
class Table(BaseModel):
    rows: list[int] = []
    def size(self): return len(self.rows)
TABLE = Table()
Sized = Annotated[int, Table.size]
if NOTES.exists():
    weakref.finalize(TABLE, (NOTES / "freed {n}").touch)

@asynccontextmanager
async def lifespan():
    yield
    (NOTES / "closed {n}").touch()

@effect
def measure(table): return table.size()

async def work(state):
    if state.get("given") == "hold":
        await gate()
    if state.get("given") == "ask":
        ask("Go on?")
    from .later import NUMBER
    return {{"result": [NUMBER + measure(TABLE), __file__]}}
"""


async def publish(stack, n):
    return await stack.publish(VERSION.format(n=n), name="many", later=f"NUMBER = {n}")


async def run_once(stack, n):
    run = await stack.wait(await stack.runs.submit(await publish(stack, n)))
    number, file = run.output["result"]
    assert number == n
    return run, Path(file)


async def test_a_worker_frees_retired_and_old_versions_but_none_that_is_live_or_in_use(own_stack):
    stack = await own_stack(lease_seconds=1)
    stack.worker()
    notes = stack.cluster.folder
    held = await stack.runs.submit(await publish(stack, 0), {"given": "hold"})
    await stack.marked("gate")
    asking = await stack.wait(await stack.runs.submit(await publish(stack, 1), {"given": "ask"}))
    runs, files = zip(*[await run_once(stack, n) for n in range(2, 9)], strict=True)
    for run in (held, asking, runs[5]):
        await stack.app.skills.retire("many", run.version)

    wanted = {f"{what} {n}" for what in ("closed", "freed") for n in (1, 2, 7)}
    await until(lambda: wanted <= {path.name for path in notes.iterdir()}, "the versions to go")
    assert [file.exists() for file in files] == [False, True, True, True, True, False, True]
    assert len(list(files[0].parents[2].iterdir())) == 6

    stack.open()
    assert (await stack.wait(held)).output["result"][0] == 0
    assert (await stack.answer(asking, True)).output["result"][0] == 1


LINGERS = """
import threading
from pathlib import Path
NOTES = Path(os.environ.get("PROBE_FOLDER", "/nowhere"))
def finish():
    from .later import NAME
    (NOTES / NAME).touch()
def thread():
    while not (NOTES / "go").exists(): time.sleep(0.02)
    finish()
async def task():
    while not (NOTES / "go").exists(): await asyncio.sleep(0.02)
    finish()
async def work(state):
    if state["given"] == "thread": threading.Thread(target=thread).start()
    if state["given"] == "task": asyncio.create_task(task())
    return {"result": __file__}
"""


async def test_a_version_stays_while_a_task_or_a_thread_that_it_started_goes_on(own_stack):
    stack = await own_stack(lease_seconds=0.5)
    stack.worker()
    notes, files = stack.cluster.folder, {}
    for kind in ("thread", "task", "nothing"):
        await stack.publish(LINGERS, name=kind, later=f"NAME = {kind!r}")
        run = await stack.wait(await stack.runs.submit(kind, {"given": kind}))
        files[kind] = Path(run.output["result"])
        await stack.app.skills.retire(kind)
    await until(lambda: not files["nothing"].exists(), "a version to go")
    assert [kind for kind in files if files[kind].exists()] == ["thread", "task"]
    (notes / "go").touch()
    await until(lambda: (notes / "thread").exists() and (notes / "task").exists())


async def test_a_reader_frees_a_retired_version_once_nothing_has_it(own_stack, monkeypatch):
    stack = await own_stack(lease_seconds=1)
    digest = (await stack.backend.library.find(await publish(stack, 100))).digest
    program = await program_of(stack.app._tenant, digest)
    root = program.skill.root
    await stack.app.skills.retire("many")
    monkeypatch.setattr("stepwell.runtime.runs.unloading._last_used", {digest: -1000})
    monkeypatch.setattr("stepwell.runtime.runs.unloading._AGAIN_SECONDS", 0)

    await free_versions(stack.backend)
    assert program.skill.module("later").NUMBER == 100
    del program
    await free_versions(stack.backend)
    assert not root.exists()
    assert (await program_of(stack.app._tenant, digest)).skill.module("later").NUMBER == 100


async def test_the_files_of_a_killed_worker_go_and_a_live_ones_stay(own_stack, monkeypatch):
    stack = await own_stack()
    worker = stack.worker()
    _, file = await run_once(stack, 0)
    monkeypatch.setattr("tempfile.tempdir", str(file.parents[3]))
    remove_orphans()
    assert file.exists()
    await asyncio.to_thread(worker.kill)
    remove_orphans()
    assert not file.parents[2].exists()
