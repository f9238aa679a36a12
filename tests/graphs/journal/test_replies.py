"""A finished reply is replayed with its step. The model is a scripted server."""

import json

import pytest

from tests.support.model_server import Refusal, Reply, call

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


@pytest.mark.parametrize(
    "texts",
    [
        "chunk.text async for chunk in chat_model().astream('Draft')",
        "event['data']['chunk'].text async for event in chat_model().astream_events('Draft') "
        "if 'chunk' in event['data']",
        "chunk.text async for chunk, _ in create_agent(chat_model(), checkpointer=False)"
        ".astream({'messages': 'Draft'}, stream_mode='messages')",
    ],
    ids=["chunks", "events", "messages"],
)
def test_step_that_listens_to_a_reply_hears_it_again(play, model, texts):
    model.script("Dear Ada, thank you")
    source = f"""
        from langchain.agents import create_agent
        async def work(state):
            texts = [{texts}]
            ask("Send it?")
            return {{"result": "".join(texts)}}
    """
    assert play(source, answers=[True]).output["result"] == "Dear Ada, thank you"
    assert len(model.requests) == 1


def test_replayed_stream_has_the_same_chunks(play, model):
    model.script("Dear Ada, thank you")
    source = """
        def work(state):
            mark([chunk.text for chunk in chat_model().stream("Draft") if chunk.text])
            ask("Send it?")
    """
    first, replayed = play(source, answers=[True]).marks
    assert replayed == first != "['Dear Ada, thank you']"


def test_reply_of_a_fallback_is_replayed(play, model):
    model.script(Refusal(500), "first draft", "second draft")
    source = f"""
        from langchain_openai import ChatOpenAI
        def llm(name):
            return ChatOpenAI(model=name, base_url={model.url!r}, api_key="x", max_retries=0)
        def work(state):
            mark(llm("main").with_fallbacks([llm("spare")]).invoke("Draft").text)
            ask("Send it?")
    """
    assert play(source, answers=[True]).marks == ["first draft"] * 2
    assert len(model.requests) == 2


def test_steps_own_second_try_at_an_unsaved_subgraph_asks_the_model_again(play, model):
    model.script("nonsense", "7")
    result = play("""
        def count(given): return {"result": int(chat_model().invoke("How many?").text)}
        inner = StateGraph(State).add_node(count).add_edge(START, "count")
        inner = inner.compile(checkpointer=False)
        def work(state):
            try: return inner.invoke({})
            except ValueError: return inner.invoke({})
    """)
    assert result.output["result"] == 7
