"""Wrong updates, late answers, cancelled steps and dead servers do a thread no harm."""

import signal
from functools import partial

import httpx
import pytest

from stepwell import ConflictError
from tests.chaos import launchers
from tests.chaos.launchers import Point
from tests.support.deployment import until
from tests.support.sdk_skills import ran, refused, skill
from tests.support.server import serving, start_server


@pytest.fixture
async def sdk(served):
    return await served.sdk("admin")


async def test_a_command_whose_update_does_not_fit_takes_no_answer(served, sdk):
    run = await ran(served, "pay", {"given": 1}, thread="t")
    for update, words in [({"gievn": 2}, "some of: given"), ({"log": 5}, "do not fit")]:
        command = {"resume": False, "update": update}
        await refused(422, words, sdk.runs.create("t", run.skill, command=command))

    output = await sdk.runs.wait("t", run.skill, command={"resume": True, "update": {"given": 2}})

    assert output["result"] == [True, 2]


@pytest.mark.parametrize("update", [{"log": 5}, {"gievn": 2}], ids=["reducer", "key"])
async def test_an_update_that_only_a_worker_can_refuse_leaves_the_thread_whole(served, sdk, update):
    echo = await skill(served, "echo")
    await sdk.threads.create(thread_id="t")
    with pytest.raises(Exception, match=r"concatenate list|no key of the state"):
        await sdk.runs.wait("t", echo, command={"update": update})
    assert (await sdk.runs.wait("t", echo, input={"given": 1}))["log"] == [1]


async def test_an_answer_to_a_question_that_an_update_dropped_passes_no_breakpoint(served, sdk):
    run = await ran(served, "pay", thread="t")
    await sdk.threads.update_state("t", {}, as_node="pay")
    late = {"resume": {run.questions[0].id: False}}
    await refused(409, "not open", sdk.runs.create("t", run.skill, command=late))


async def test_no_run_takes_up_a_cancelled_step_that_has_called_an_effect(served, sdk):
    run = await ran(served, "pay", thread="t")
    await sdk.runs.cancel("t", run.id)
    latest = (await sdk.threads.get_state("t"))["checkpoint"]

    for options in ({}, {"checkpoint": latest}, {"command": {"update": {"given": 1}}}):
        await refused(409, "repeat that step's", sdk.runs.create("t", run.skill, **options))

    await sdk.threads.update_state("t", {}, as_node="pay")
    await sdk.runs.wait("t", run.skill)
    assert served.stack.marks == ["charged", "sent"]


async def test_a_cancelled_run_is_taken_up_after_the_step_with_its_effect(served, sdk):
    run = await served.stack.submit("""
        def pay(state):
            effect(mark)("charged")
        async def work(state):
            await gate()
    """)
    await served.stack.marked("gate")
    going_on = partial(sdk.runs.create, run.thread, run.skill, multitask_strategy="interrupt")
    await refused(409, run.id, going_on())

    await sdk.runs.cancel(run.thread, run.id, wait=True)
    served.stack.open()

    await sdk.runs.join(run.thread, (await going_on())["run_id"])
    assert served.stack.marks == ["charged", "gate", "gate"]


async def update_and_die(served, write, thread, **change):
    stack = served.stack
    dying = partial(launchers.dying, Point("after", write))
    async with serving(stack, start_server(stack.cluster, prepare=dying)) as doomed:
        with pytest.raises(httpx.TransportError):
            await (await doomed.http()).post(f"/threads/{thread}/state", json=change)
    assert await until(lambda: doomed.server.code) == -signal.SIGKILL


async def let_the_turn_lapse(served, thread):
    editor = served.stack.app._tenant.keys.key("run", thread, "editor")
    assert await served.stack.backend.database.execute("PEXPIRE", editor, 0, "XX")


@pytest.mark.parametrize("write", ["announce_edit", "put_writes", "put_checkpoint"])
async def test_a_server_that_dies_in_an_update_leaves_no_question_to_be_ignored(served, sdk, write):
    run = await ran(served, "pay", thread="t")

    await update_and_die(served, write, "t", values={"log": ["by hand"]}, as_node="pay")

    await refused(409, "being changed", sdk.runs.create("t", run.skill))
    await let_the_turn_lapse(served, "t")
    with pytest.raises(ConflictError, match="not open"):
        await served.stack.runs.resume(run.id, False, question=run.questions[0].id)
    output = await sdk.runs.wait("t", run.skill)
    if write == "announce_edit":
        assert [each["value"] for each in output["__interrupt__"]] == ["Send?"]
        assert served.stack.marks == ["charged"]
    else:
        assert (output["log"], served.stack.marks) == (["by hand", "send"], ["charged", "sent"])


async def test_a_failed_run_is_not_retried_on_the_branch_of_a_server_that_died(served, sdk):
    await ran(served, "echo", {"given": 1}, thread="t")
    first = (await sdk.threads.get_state("t"))["checkpoint"]
    failed = await ran(served, "echo", {"given": "fail"}, thread="t")

    await update_and_die(served, "put_checkpoint", "t", values={"given": 2}, checkpoint=first)

    await let_the_turn_lapse(served, "t")
    with pytest.raises(ConflictError, match="state was changed"):
        await served.stack.runs.retry(failed.id)


async def test_threads_are_found_by_their_graphs_name_as_the_project_spells_it(served, sdk):
    await ran(served, "echo", thread="t")
    [found] = await sdk.threads.search(metadata={"graph_id": "SDK-Echo"})
    assert found["thread_id"] == "t"
