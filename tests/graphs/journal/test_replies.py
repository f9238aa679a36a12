"""A finished reply is replayed with its step. The model is a scripted server."""

import json

import pytest

from tests.support.model_server import Reply, call

OWN_LOOP = """
from langchain_core.tools import tool
@tool
def charge(cents: int):
    "Charge."
    mark(cents)
    return "paid"
async def work(state):
    reply = await chat_model().bind_tools([charge]).ainvoke("Charge them")
    result = await charge.ainvoke(reply.tool_calls[0])
    assert result.tool_call_id == reply.tool_calls[0]["id"]
    {then}
"""
FAILS_ONCE = 'mark("try"); assert times_marked("try") > 1'


@pytest.mark.parametrize(
    "asking",
    [
        "model.invoke('Hi').text",
        "(await model.ainvoke('Hi')).text",
        "''.join(chunk.text for chunk in model.stream('Hi'))",
        "''.join([chunk.text async for chunk in model.astream('Hi')])",
        "(await model.abatch(['Hi']))[0].text",
    ],
)
def test_reply_is_not_paid_for_again_after_a_pause(play, model, asking):
    model.script("first", "second")
    source = f"async def work(state):\n model = chat_model()\n text = {asking}\n ask('?')"
    played = play(f"{source}\n return {{'result': str(text)}}", answers=[True])
    assert (played.output["result"], len(model.requests)) == ("first", 1)
    assert [step.tokens for step in played.steps] == [120, 0]


def test_structured_reply_is_replayed_as_its_class(play, model):
    model.script(json.dumps({"cents": 5}))
    source = """
        from pydantic import BaseModel
        def work(state):
            class Price(BaseModel):
                cents: int
            price = chat_model().with_structured_output(Price).invoke("How much?")
            ask("?")
            return {"result": price.cents}
    """
    assert (play(source, answers=[True]).output["result"], len(model.requests)) == (5, 1)


def test_same_prompt_twice_is_two_replies_and_another_prompt_is_asked_afresh(play, model):
    model.script("a", "b", "c", "d")
    source = """
        def work(state):
            prompts = ["Hi", "Hi", str(time.time_ns())]
            return {"result": [chat_model().invoke(each).content for each in prompts] + [ask("?")]}
    """
    assert play(source, answers=["e"]).output["result"] == ["a", "b", "d", "e"]


def test_calls_after_a_reply_keep_their_arguments(play, model):
    model.script(call("charge", cents=5), call("charge", cents=6))
    played = play(OWN_LOOP.format(then="ask('?')"), answers=[True])
    assert (played.status, played.marks) == ("succeeded", ["5"])


@pytest.mark.parametrize(("cents", "kinds"), [(5, []), (6, ["unknown_outcome"])])
def test_retry_asks_the_model_afresh_and_repeats_no_call(play, model, cents, kinds):
    model.script(call("charge", cents=5), call("charge", cents=cents))
    played = play(OWN_LOOP.format(then=FAILS_ONCE), "retries = 1")
    assert (played.error, played.kinds, len(model.requests)) == (None, kinds, 2)
    assert [mark for mark in played.marks if mark != "try"] == ["5"]


async def test_operators_retry_asks_the_model_afresh(chat_stack):
    chat_stack.model.script("nonsense", "7")
    source = "def work(state): return {'result': int(chat_model().invoke('?').text)}"
    run = await chat_stack.run(source)
    run = await chat_stack.wait(await chat_stack.runs.retry(run.id))
    assert run.output["result"] == 7


async def test_readers_get_a_replayed_reply_again_after_the_reset(chat_stack):
    chat_stack.model.script(Reply("Hello there"))
    run = await chat_stack.run("def work(state): ask(chat_model().invoke('Hi').content)")
    events = await chat_stack.events(await chat_stack.answer(run, True), "token", "reset")
    assert [event.data.get("text") for event in events][-2:] == [None, "Hello there"]
