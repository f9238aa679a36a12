"""`threads.update_state`."""

import asyncio

import pytest

from stepwell import ConflictError
from stepwell.runtime.langgraph_api.state import exclusion
from stepwell.runtime.langgraph_api.thread_records import ThreadIndex
from stepwell.runtime.runs.program import program_of
from tests.support.sdk_skills import ran, refused, skill


@pytest.fixture
async def threads(served):
    return (await served.sdk("admin")).threads


async def test_the_next_run_starts_from_an_idle_threads_update(served, threads):
    await ran(served, "echo", {"given": 1}, thread="t")
    changed = await threads.update_state("t", {"log": ["edit"]})
    assert (await threads.get_state("t"))["checkpoint"] == changed["checkpoint"]
    assert (await ran(served, "echo", {"given": 2}, thread="t")).output["log"] == [1, "edit", 2]


async def test_an_update_of_an_earlier_checkpoint_branches_and_ends_a_failed_run(served, threads):
    await ran(served, "echo", {"given": 1}, thread="t")
    first = (await threads.get_state("t"))["checkpoint"]
    failed = await ran(served, "echo", {"given": "fail"}, thread="t")

    await threads.update_state("t", {"log": ["edit"]}, checkpoint=first)

    thread = await threads.get("t")
    assert (thread["status"], thread["values"]["given"]) == ("idle", 1)
    with pytest.raises(ConflictError, match="state was changed"):
        await served.stack.runs.retry(failed.id)


async def test_a_failed_run_is_retried_with_the_update(served, threads):
    failed = await ran(served, "echo", {"given": "fail"}, thread="t")
    await threads.update_state("t", {"given": "mended"})
    retried = await served.stack.wait(await served.stack.runs.retry(failed.id))
    assert retried.output["log"] == ["mended"]


async def test_a_waiting_step_goes_on_with_every_update_and_repeats_no_effect(served, threads):
    run = await ran(served, "pay", {"given": 0}, thread="t")
    await threads.update_state("t", {"given": 1, "log": ["one"]})
    await threads.update_state("t", {"log": ["two"], "given": 2})

    ended = await served.stack.answer(run, True, question=run.questions[0].id)

    assert ended.output == {"given": 2, "result": [True, 2], "log": ["one", "two", "pay", "send"]}
    assert served.stack.marks == ["charged", "sent"]
    assert len(await served.stack.events(run, "edited")) == 2


async def test_a_commands_update_comes_after_an_edit_of_the_same_keys(served, threads):
    run = await ran(served, "pay", {"given": 0}, thread="t")
    await threads.update_state("t", {"given": 1, "log": {"__overwrite__": ["one"]}})
    await threads.update_state("t", {"log": ["two"]})
    command = {"resume": True, "update": {"given": 2, "log": ["three"]}}

    output = await (await served.sdk("admin")).runs.wait("t", run.skill, command=command)

    assert (output["result"], output["log"]) == ([True, 2], ["one", "two", "three", "pay", "send"])


async def test_a_run_that_goes_on_from_an_idle_threads_update_can_be_edited(served, threads):
    pay, runs = await skill(served, "pay"), (await served.sdk("admin")).runs
    await threads.create(thread_id="t", graph_id=pay)
    await threads.update_state("t", {"given": 1})
    await runs.wait("t", pay)

    await threads.update_state("t", {"given": 2})

    assert (await runs.wait("t", pay, command={"resume": True}))["result"] == [True, 2]
    assert served.stack.marks == ["charged", "sent"]


async def test_updates_at_once_are_all_kept(served, threads):
    await ran(served, "pay", thread="t")
    await asyncio.gather(*(threads.update_state("t", {"log": [n]}) for n in range(4)))
    assert sorted((await threads.get_state("t"))["values"]["log"]) == [0, 1, 2, 3]


async def test_an_effect_whose_arguments_were_edited_is_not_called_again_unasked(served, threads):
    run = await served.stack.run(
        """
        @effect
        def charge(amount):
            mark(f"charged {amount}")

        def pay(state):
            charge(state["given"])
            ask("Send?")
        """,
        input={"given": 5},
    )
    await threads.update_state(run.thread, {"given": 6})
    doubted = await served.stack.answer(run, True)
    assert [question.kind for question in doubted.questions] == ["unknown_outcome"]
    assert served.stack.marks == ["charged 5"]


async def test_an_update_as_the_waiting_step_stands_in_for_it(served, threads):
    run = await ran(served, "pay", thread="t")
    await threads.update_state("t", {"log": ["one"]})
    await threads.update_state("t", {"log": ["by hand"]}, as_node="pay")

    state = await threads.get_state("t")
    assert (state["next"], state["interrupts"]) == (["send"], [])
    await refused(409, "could repeat", threads.update_state("t", {}, as_node="__start__"))
    await threads.update_state("t", {"log": ["two"]})
    with pytest.raises(ConflictError, match="not open"):
        await served.stack.runs.resume(run.id, True, question=run.questions[0].id)
    parts = (await served.sdk("admin")).runs.stream("t", run.skill, stream_mode="values")
    states = [part.data async for part in parts if part.event == "values"]
    assert states[-1]["log"] == ["one", "by hand", "two", "send"]
    assert served.stack.marks == ["charged", "sent"]


async def test_an_update_as_the_end_finishes_the_run(served, threads):
    run = await ran(served, "pay", {"given": 1}, thread="t")
    await threads.update_state("t", None, as_node="__end__")
    ended = await served.stack.wait(run)
    assert (ended.status, ended.output["given"]) == ("succeeded", 1)
    assert served.stack.marks == ["charged"]


async def test_an_update_that_would_start_a_step_with_effects_afresh_is_refused(served, threads):
    run = await ran(served, "pay", thread="t")
    before = await threads.get_history("t")

    await refused(409, "repeat its effects", threads.update_state("t", {}, as_node="__start__"))
    earlier = before[1]["checkpoint"]
    await refused(409, "only its latest", threads.update_state("t", {}, checkpoint=earlier))

    assert await threads.get_history("t") == before
    assert (await served.stack.answer(run, True)).status == "succeeded"


async def test_no_update_stands_in_for_a_step_with_effects_after_a_join(served, threads):
    run = await served.stack.run("""
        def pay(state):
            effect(mark)("charged")
            ask("Send?")

        graph = StateGraph(State).add_node(pay)
        for name in "ab":
            graph.add_node(name, lambda state: None).add_edge(START, name)
        graph.add_edge(["a", "b"], "pay")
    """)
    await refused(409, "repeat its effects", threads.update_state(run.thread, {}, as_node="pay"))


async def test_at_a_breakpoint_an_update_chooses_the_next_step_afresh(served, threads):
    run = await served.stack.run("""
        builder = StateGraph(State).add_edge(START, "plan")
        for name in ("plan", "left", "right"):
            builder.add_node(name, lambda state, name=name: {"log": [name]})
        builder.add_conditional_edges("plan", lambda state: state.get("given", "left"))
        graph = builder.compile(interrupt_before=["left", "right"])
    """)
    for side in ("right", "left", "right"):
        await threads.update_state(run.thread, {"given": side})
    assert (await served.stack.runs.get(run.id)).questions[0].value == {"next": ["right"]}
    assert (await served.stack.answer(run, None)).output["log"] == ["plan", "right"]


async def test_at_a_breakpoint_an_update_keeps_the_step_that_a_command_chose(served, threads):
    run = await served.stack.run("""
        builder = StateGraph(State).add_node("plan", lambda state: Command(goto="act"))
        builder.add_node("act", lambda state: {"result": state["given"]}).add_edge(START, "plan")
        graph = builder.compile(interrupt_before=["act"])
    """)
    await threads.update_state(run.thread, {"given": 1})
    assert (await served.stack.answer(run, None)).output["result"] == 1


async def test_a_waiting_subgraphs_state_can_be_updated(served, threads):
    run = await ran(served, "nested", {"given": "old"}, thread="t")
    middle = (await threads.get_state("t", subgraphs=True))["tasks"][0]["state"]
    inner = middle["tasks"][0]["state"]["checkpoint"]

    await threads.update_state("t", {"given": "new"}, checkpoint=inner)

    await refused(
        409, "subgraph", threads.update_state("t", {}, checkpoint=inner, as_node="prepare")
    )
    assert (await served.stack.answer(run, "yes")).output["result"] == ["yes", "new"]


@pytest.mark.parametrize(
    "channel",
    [
        "add_messages",
        "DeltaChannel(lambda old, new: reduce(add_messages, new, old))",
        "TranscriptChannel",
    ],
    ids=["reducer", "delta", "transcript"],
)
async def test_a_message_added_while_waiting_keeps_its_id_and_counts_once(served, threads, channel):
    run = await served.stack.run(
        f"""
        from functools import reduce
        from langgraph.channels import DeltaChannel
        from langgraph.channels.transcript import TranscriptChannel
        from langgraph.graph import add_messages

        class Chat(TypedDict):
            messages: Annotated[list, {channel}]

        graph = StateGraph(Chat).add_node("reply", lambda state: {{"messages": [("ai", ask("?"))]}})
        graph.add_edge(START, "reply")
        """,
        input={"messages": [{"role": "user", "content": "hi"}]},
    )

    async def say(text, **fields):
        await threads.update_state(
            run.thread, {"messages": [{"role": "user", "content": text, **fields}]}
        )
        return (await threads.get_state(run.thread))["values"]["messages"]

    await threads.update_state(run.thread, {"messages": {"__overwrite__": []}})
    await say("hello")
    await say("mended", id=(await say("typo"))[-1]["id"])
    await served.stack.answer(run, "done")
    assert [each["content"] for each in await say("bye")] == ["hello", "mended", "done", "bye"]


async def test_values_that_the_state_refuses_are_not_stored(served, threads):
    run = await served.stack.run("""
        from pydantic import BaseModel, field_validator
        from langgraph.graph import add_messages

        class Order(BaseModel):
            amount: int = 1
            messages: Annotated[list, add_messages] = []

            @field_validator("amount")
            def is_odd(amount):
                assert amount % 2, "it must be odd"
                return amount

        graph = StateGraph(Order).add_node("check", lambda order: {"amount": ask("How many?")})
        graph.add_edge(START, "check")
    """)
    before = await threads.get_history(run.thread)
    for values, words in [
        ({"amont": 3}, "some of: amount, messages"),
        ([{"amount": 3}], "Give an object"),
        ({"amount": "many"}, "do not fit"),
        ({"messages": {"__overwrite__": 5}}, "do not fit"),
        ({"amount": 2}, "must be odd"),
        ({"messages": [{"content": "no role"}]}, "role"),
    ]:
        for as_node in (None, "check"):
            await refused(422, words, threads.update_state(run.thread, values, as_node=as_node))
    assert await threads.get_history(run.thread) == before
    assert (await served.stack.answer(run, 3)).output["amount"] == 3


async def test_a_running_thread_is_not_updated_or_pruned(served, threads):
    await served.stack.runs.submit(await skill(served, "gated"), thread="t")
    await served.stack.marked("gate")
    await refused(409, "queued or running", threads.update_state("t", {"given": 1}))
    await refused(409, "queued or running", threads.prune(["t"], strategy="keep_latest"))


async def test_no_worker_takes_a_run_while_its_thread_is_edited(served):
    stack, tenant = served.stack, served.stack.app._tenant
    run = await ran(served, "pay", thread="t")
    async with exclusion.taking_turn(tenant, await ThreadIndex(tenant).read("t"), run.skill):
        await stack.runs.resume(run.id, True)
        await ran(served, "echo")  # The queue is in order, so the worker has seen the first.
        assert (await stack.runs.get(run.id)).status == "queued"
    assert (await stack.wait(run)).status == "succeeded"


async def test_an_editor_whose_thread_was_deleted_writes_nothing(served):
    stack, tenant = served.stack, served.stack.app._tenant
    run = await ran(served, "echo", thread="t")
    thread, program = await ThreadIndex(tenant).read("t"), await program_of(tenant, run.version)
    place = {"configurable": {"thread_id": "t", "checkpoint_id": "1"}}
    with pytest.raises(ConflictError, match="deleted during the change"):
        async with exclusion.taking_turn(tenant, thread, run.skill) as turn:
            await stack.threads.delete("t")
            await program.checkpointer(tenant, turn.fence).aput_writes(place, [("given", 1)], "a")
    assert [key for key in await stack.keys() if key.startswith(("thread", "run"))] == []
