"""A run's log. The chat model here is scripted."""

import json

import pytest

from stepwell import InvalidInputError, NotFoundError
from stepwell.runtime.runs.tokens import TokenBatch, times_in
from tests.support.deployment import until

TALKING = """
from langchain_core.language_models import GenericFakeChatModel
from langgraph.config import get_stream_writer

class Slow(GenericFakeChatModel):
    async def _astream(self, *args, **kwargs):
        async for chunk in super()._astream(*args, **kwargs):
            if chunk.text == "three": await gate()
            yield chunk

async def work(state):
    get_stream_writer()({"stage": "talking"})
    reply = await Slow(messages=iter(["one two three"])).ainvoke("count")
    return {"result": reply.text}
"""


async def read_until(stack, run, text):
    seen = []
    async for event in stack.runs.events(run.id):
        seen.append(event)
        if event.data.get("text") == text:
            break
    return seen


async def test_events_arrive_while_the_step_runs_and_read_on_from_any_cursor(stack):
    run = await stack.submit(TALKING)
    seen = await read_until(stack, run, "two")
    stack.open()
    seen += [event async for event in stack.runs.events(run.id, after=seen[-1].id)]
    assert [event.id for event in seen] == list(range(1, len(seen) + 1))
    assert [event.type for event in seen if event.type != "token"] == [
        *("status", "status", "step_started", "custom", "model", "step_finished", "status")
    ]
    assert "".join(e.data["text"] for e in seen if e.type == "token") == "one two three"
    for cursor in range(len(seen) + 2):
        assert [event async for event in stack.runs.events(run.id, after=cursor)] == seen[cursor:]


async def test_what_was_streamed_is_still_there_after_a_cancel(stack):
    run = await stack.submit(TALKING)
    seen = await read_until(stack, run, "two")
    await stack.runs.cancel(run.id)
    again = [event async for event in stack.runs.events(run.id)]
    assert again[: len(seen)] == seen
    assert "cancelled" in [event.data.get("status") for event in again]


async def test_step_that_starts_again_is_preceded_by_a_reset(stack):
    run = await stack.run("def work(state): ask('?')")
    await stack.answer(run, True)
    events = await stack.events(run, "reset", "step_started")
    assert [event.type for event in events] == ["step_started", "reset", "step_started"]
    assert len({event.task for event in events}) == 1


async def test_long_log_keeps_its_order(stack):
    run = await stack.run("""
        from langgraph.config import get_stream_writer
        def work(state):
            for n in range(1500): get_stream_writer()(n)
    """)
    assert [event.data["value"] for event in await stack.events(run, "custom")] == list(range(1500))


async def test_tokens_that_share_records_keep_their_own_ids(stack):
    run = await stack.run("""
        from langchain_core.language_models import GenericFakeChatModel

        class Unbroken(GenericFakeChatModel):
            async def _astream(self, *args, **kwargs):
                for chunk in self._stream(*args, **kwargs):
                    yield chunk

        async def work(state):
            await Unbroken(messages=iter([" ".join(map(str, range(4500)))])).ainvoke("count")
    """)
    events = await stack.events(run)
    tokens = [event for event in events if event.type == "token"]
    assert [token.data["text"] for token in tokens] == ", ,".join(map(str, range(4500))).split(",")
    assert {(token.step, *token.data) for token in tokens} == {("work", "text", "call")}
    assert [event.id for event in events] == list(range(1, len(events) + 1))
    assert [event.at for event in events] == sorted(event.at for event in events)
    for cursor in range(len(events) - 700, len(events), 97):
        assert [event async for event in stack.runs.events(run.id, after=cursor)] == events[cursor:]


def test_tokens_that_share_a_record_keep_their_times_but_none_before_the_last_event():
    batch = TokenBatch("call", "a")
    assert batch.add("call", "b") and batch.add("call", "c") and not batch.add("another", "d")
    batch.times = [1.0, 1.25, 1.5]
    assert list(times_in({"at": 9000, "since": 8600}, batch.data())) == [8600, 8750, 9000]


async def test_skills_own_async_handler_gets_the_tokens_too_on_the_steps_loop(stack):
    run = await stack.run("""
        from langchain_core.callbacks import AsyncCallbackHandler
        from langchain_core.language_models import GenericFakeChatModel

        async def work(state):
            heard, loop = [], asyncio.get_running_loop()

            class Listener(AsyncCallbackHandler):
                async def on_llm_new_token(self, token, **details):
                    heard.append(asyncio.get_running_loop() is loop and token)

            model = GenericFakeChatModel(messages=iter(["one two"]), callbacks=[Listener()])
            await model.ainvoke("count")
            return {"result": heard}
    """)
    logged = [event.data["text"] for event in await stack.events(run, "token")]
    assert run.output["result"] == logged == ["one", " ", "two"]


async def test_state_too_large_for_an_event_is_stored_and_left_out_of_the_log(stack):
    run = await stack.run("def work(state): return {'result': 'x' * 2_000_000}")
    (finished,) = await stack.events(run, "step_finished")
    assert (len(run.output["result"]), finished.data["update"]) == (2_000_000, None)


@pytest.mark.parametrize("call", ["get_stream_writer()", "ask"])
async def test_event_or_question_past_the_limit_fails_its_step(stack, call):
    run = await stack.run(f"""
        from langgraph.config import get_stream_writer
        def work(state): {call}("x" * 2_000_000)
    """)
    assert "the limit is 1,048,576" in run.error


async def test_wrong_cursor_or_run_is_refused(stack):
    with pytest.raises(InvalidInputError, match="whole number"):
        stack.runs.events("any", after=-1)
    with pytest.raises(NotFoundError, match="has no run 'gone'"):
        await anext(stack.runs.events("gone"))


async def test_steps_log_lines_name_their_run_thread_skill_and_step(stack):
    run = await stack.run(
        """
        import logging, structlog
        def work(state):
            structlog.get_logger().info("from structlog")
            logging.getLogger("skill").info("from logging")
    """,
        thread="t1",
    )
    lines = stack.cluster.workers[0].stderr.splitlines()
    ours = [json.loads(line) for line in lines if run.id in line and '"from ' in line]
    assert [(it["thread"], it["skill"], it["step"]) for it in ours] == [
        ("t1", run.skill, "work")
    ] * 2


async def test_events_of_a_step_that_blocks_its_loop_arrive_meanwhile_and_once(own_stack):
    stack = await own_stack()
    stack.worker()
    run = await stack.submit("""
        from langgraph.config import get_stream_writer

        async def work(state):
            get_stream_writer()("before")
            blocking_gate()
            get_stream_writer()("after")
    """)
    await until(lambda: stack.events(run, "custom"))
    stack.open()
    await stack.wait(run)
    logged = [
        event.data.get("value", event.type) for event in await stack.events(run) if event.step
    ]
    assert logged == ["step_started", "before", "after", "step_finished"]


async def test_start_that_waited_to_share_a_write_is_dated_by_when_it_happened(stack):
    skill = await stack.publish("async def work(state): await asyncio.sleep(state['given'])")
    for seconds in (0, 0.2):
        run = await stack.wait(await stack.runs.submit(skill, {"given": seconds}))
    [step] = (await stack.runs.trace(run.id)).steps
    assert step.seconds > 0.15
    times = [event.at async for event in stack.runs.events(run.id)]
    assert times == sorted(times)


async def test_step_that_was_quick_the_last_time_still_shows_while_it_runs(stack):
    skill = await stack.publish("async def work(state): state['given'] and await gate()")
    await stack.wait(await stack.runs.submit(skill, {"given": False}))
    run = await stack.runs.submit(skill, {"given": True})
    await until(lambda: stack.events(run, "step_started"))
    assert await stack.events(run, "step_finished") == []
    stack.open()
