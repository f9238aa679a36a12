"""`chat_model()`, through the real OpenAI client and a scripted server."""

import asyncio
import json

import pytest

from stepwell import InvalidInputError
from stepwell.config.settings import Settings
from stepwell.core.settings import load_settings
from stepwell.graphs.step.model_events import cost_of
from stepwell.testing import doubles, run_skill
from tests.support.agents import HELLO, answer_of, write_agent
from tests.support.deployment import write_skill
from tests.support.model_server import MODEL, Refusal, Reply, Silence, Whole, call
from tests.support.small_model import small_model

WAYS = {
    "ainvoke": "async def talk(state): return {'result': (await chat_model().ainvoke('Hi')).text}",
    "invoke": "def talk(state): return {'result': chat_model().invoke('Hi').text}",
    "stream": "def talk(state):\n"
    "    return {'result': ''.join(c.text for c in chat_model().stream('Hi'))}",
    "astream": "async def talk(state):\n"
    "    return {'result': ''.join([c.text async for c in chat_model().astream('Hi')])}",
}
TALK = WAYS["ainvoke"]
CHATTER = """
async def talk(state):
    for _ in range(10):
        await chat_model().ainvoke("Hi")
"""


@pytest.fixture
def run(tmp_path):
    return lambda source=TALK, manifest="": run_skill(write_skill(tmp_path, source, manifest))


@pytest.mark.parametrize("way", WAYS)
def test_every_request_waits_its_turn_and_a_429_is_tried_again(way, model, run, monkeypatch):
    turns = []

    async def throttle(self, name):
        turns.append((name, len(model.requests)))

    monkeypatch.setattr(doubles.Slot, "throttle", throttle)
    model.script(Refusal(429), Refusal(503), "Hello there")
    result = run(WAYS[way])
    assert result.output["result"] == "Hello there"
    assert turns == [(MODEL, 0), (MODEL, 1), (MODEL, 2)]
    assert result.steps[0].tokens == 120


STRUCTURED = """
from pydantic import BaseModel
class Total(BaseModel):
    cents: int
async def talk(state):
    return {"result": (await chat_model().with_structured_output(Total).ainvoke("Hi")).cents}
"""


@pytest.fixture
def without_streaming(model, monkeypatch):
    endpoint = {"url": model.url, "disable_streaming": True}
    monkeypatch.setenv("STEPWELL_MODEL_ENDPOINTS", json.dumps({"scripted": endpoint}))


@pytest.mark.parametrize("source", [*WAYS.values(), STRUCTURED], ids=[*WAYS, "structured"])
def test_server_that_ignores_stream_fails_the_step_with_the_remedy(source, model, run):
    model.script(otherwise=Whole({"choices": [{"message": {"role": "assistant", "content": "1"}}]}))
    assert "disable_streaming = true" in run(source).error
    assert len(model.requests) == 1


@pytest.mark.parametrize("way", WAYS)
def test_server_that_cannot_stream_is_asked_once(way, model, run, without_streaming):
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    message = {"role": "assistant", "content": "Hello"}
    model.script(Whole({"choices": [{"message": message}], "usage": usage}))
    result = run(WAYS[way])
    assert (result.output["result"], result.steps[0].tokens) == ("Hello", 9)
    assert [request["stream"] for request in model.requests] == [False]


def test_server_that_cannot_stream_can_call_several_tools(model, run, without_streaming):
    calls = [call("first", n=1), call("second", n=2)]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    model.script(Whole({"choices": [{"message": message}]}))
    made = run("def talk(state): return {'result': chat_model().invoke('Hi').tool_calls}").output
    assert [(c["name"], c["args"]["n"]) for c in made["result"]] == [("first", 1), ("second", 2)]


def test_reply_that_breaks_off_is_asked_for_again(model, run):
    model.script(Reply("Pay 1", finish=None), "Pay 100")
    assert run().output["result"] == "Pay 100"


def test_silent_model_times_out_and_the_error_says_what_to_do(model, run, monkeypatch):
    monkeypatch.setenv("STEPWELL_MODEL_TIMEOUT_SECONDS", "0.2")
    monkeypatch.setenv("STEPWELL_MODEL_RETRIES", "1")
    model.script(otherwise=Silence())
    error = run().error
    assert f"the model {MODEL} is unavailable" in error
    assert "STEPWELL_MODEL_TIMEOUT_SECONDS" in error


@pytest.mark.parametrize(
    ("status", "requests", "words"),
    [(429, 6, "stepwell runs retry"), (401, 1, "API key"), (404, 1, "/v1"), (400, 1, "refused")],
)
def test_refusal_is_tried_again_only_if_it_may_pass(status, requests, words, model, run):
    model.script(otherwise=Refusal(status))
    assert words in run().error
    assert len(model.requests) == requests


def test_without_a_model_the_error_says_how_to_set_one(tmp_path):
    error = run_skill(write_agent(tmp_path), HELLO).error
    assert "no chat model is set. Set STEPWELL_MODEL to provider:model" in error


def test_unknown_provider_is_named(run):
    assert "'nowhere:big' cannot be set up" in run(manifest='model = "nowhere:big"').error


def test_skill_chooses_its_own_model_whose_name_may_hold_a_colon(model, run):
    model.script("Hello")
    run(manifest='model = "scripted:llama3.2:3b"')
    assert model.requests[0]["model"] == "llama3.2:3b"


def test_openai_base_url_needs_no_key_and_reports_usage(model, run, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    model.script("Hello")
    assert run(manifest='model = "openai:local"').steps[0].tokens == 120


def test_endpoint_gets_its_own_key_and_never_openais(model, run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    model.script(otherwise="Hello")
    run()
    endpoints = {"scripted": {"url": model.url, "api_key": "${OWN_KEY}"}}
    monkeypatch.setenv("STEPWELL_MODEL_ENDPOINTS", json.dumps(endpoints))
    assert "needs the variable OWN_KEY" in run().error
    monkeypatch.setenv("OWN_KEY", "own")
    run()
    assert [each["authorization"] for each in model.requests] == ["Bearer none", "Bearer own"]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # From within langchain-openai.
def test_structured_output_works(model, run):
    model.script(Refusal(429), '{"cents": 5}')
    result = run(STRUCTURED)
    assert result.output["result"] == 5
    assert result.steps[0].tokens == 120


def test_token_budget_stops_the_run_with_the_remedy(model, run):
    model.script(otherwise="Hello")
    error = run(CHATTER, "max_tokens = 300").error
    assert "has used 360, and its max_tokens is 300" in error
    assert "raise max_tokens in skill.toml" in error
    assert len(model.requests) == 3


def test_cost_is_recorded_for_the_step_and_stops_the_run(model, run, monkeypatch):
    monkeypatch.setenv(
        "STEPWELL_MODEL_PRICES", json.dumps({MODEL: {"input": 1000, "output": 5000}})
    )
    model.script(otherwise="Hello")
    result = run(CHATTER, "max_cost = 0.3")
    assert "max_cost is 0.3" in result.error
    assert result.steps[0].cost == pytest.approx(0.4)


def test_cost_budget_on_a_model_with_no_price_is_refused_before_any_request(model, run):
    assert f'model_prices."{MODEL}"' in run(manifest="max_cost = 1").error
    assert model.requests == []


def test_tokens_that_a_server_does_not_report_are_estimated(model, run):
    model.script(otherwise=Reply("word " * 100, usage=None))
    assert "max_tokens is 250" in run(CHATTER, "max_tokens = 250").error
    assert len(model.requests) == 3


def test_budget_also_holds_a_model_that_the_step_built_itself(model, run):
    own = f"ChatOpenAI(model='own', base_url={model.url!r}, api_key='key')"
    source = "from langchain_openai import ChatOpenAI" + CHATTER.replace("chat_model()", own)
    model.script(otherwise="Hello")
    assert "max_tokens is 1" in run(source, "max_tokens = 1").error
    assert len(model.requests) == 1


def test_list_price_applies_only_on_the_providers_own_server(model, monkeypatch):
    usage = {"input_tokens": 10**6, "output_tokens": 0, "total_tokens": 10**6}
    cached = usage | {"input_token_details": {"cache_read": 10**6}}
    settings = Settings()
    assert (
        0 < cost_of("openai:gpt-4o", cached, settings) < cost_of("openai:gpt-4o", usage, settings)
    )
    assert cost_of("ollama:gpt-4o", usage, settings) is None
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    assert cost_of("openai:gpt-4o", usage, settings) is None


@pytest.mark.parametrize(
    "given",
    [
        {"model_endpoints": {"local": {"url": "localhost:11434"}}},
        {"model_prices": {"a:b": {"input": -1, "output": 1}}},
        {"mcp_servers": {"files": {}}},
        {"model_requests_per_second": 0},
    ],
)
def test_malformed_setting_is_named(given):
    with pytest.raises(InvalidInputError, match=next(iter(given))):
        load_settings(**given)


async def test_worker_waits_as_long_as_a_429_asks_and_streams_the_reply(chat_stack):
    chat_stack.model.script(Refusal(429, retry_after=1), "Hello there")
    run = await chat_stack.run(TALK)
    first, second = chat_stack.model.requests
    assert second["at"] - first["at"] >= 1
    retry, *tokens, used = await chat_stack.events(run, "model_retry", "token", "model")
    assert "429" in retry.data["error"]
    assert "".join(token.data["text"] for token in tokens) == "Hello there"
    assert (used.data["model"], used.data["priced"], run.tokens) == (MODEL, False, 120)


async def test_key_that_a_server_echoes_stays_out_of_the_event_of_a_retry(chat_stack):
    key = "sk-" + "a1B2c3D4" * 4
    chat_stack.model.script(Refusal(429, f"Too many requests with {key}"), "Hello")
    [retry] = await chat_stack.events(await chat_stack.run(TALK), "model_retry")
    assert "Too many requests with [secret]" in retry.data["error"]


async def test_two_workers_share_one_rate_limit(model, own_stack):
    rate, calls = 10, 8
    prices = {MODEL: {"input": 1000, "output": 0}}
    stack = await own_stack(
        **model.settings, model_requests_per_second=rate, model_prices=prices, lease_seconds=30
    )
    for _ in range(2):
        stack.worker("--concurrency", "1")
    model.script(otherwise="Hello")
    name = await stack.publish(f"""
    async def talk(state):
        await chat_model().ainvoke("Warm up")
        await gate()
        mark(f"from {{time.time()}}")
        await asyncio.gather(*(chat_model().ainvoke("Hi") for _ in range({calls})))
    """)
    runs = [await stack.runs.submit(name) for _ in range(2)]
    assert await stack.marked("gate", 1) != await stack.marked("gate", 2)
    stack.open()
    runs = await asyncio.gather(*map(stack.wait, runs))

    # A busy machine only delays requests, so none may come before its turn.
    start = min(float(mark.split()[1]) for mark in stack.marks if mark.startswith("from"))
    times = sorted(request["at"] - start for request in model.requests[2:])
    assert len(times) == 2 * calls
    assert all(at >= turn / rate - 0.01 for turn, at in enumerate(times)), times
    assert [run.cost for run in runs] == pytest.approx([0.1 * (calls + 1)] * 2)


def test_step_goes_through_a_real_small_model(tmp_path, monkeypatch):
    """It proves the wiring. A model of this size says little about the quality of answers."""
    with small_model(tmp_path) as url:
        monkeypatch.setenv("STEPWELL_MODEL", "llama:smollm2")
        monkeypatch.setenv("STEPWELL_MODEL_ENDPOINTS", json.dumps({"llama": {"url": url}}))
        result = run_skill(write_agent(tmp_path), {"messages": "What is the capital of France?"})
    assert "Paris" in answer_of(result)
    assert result.steps[0].tokens == result.output["messages"][-1]["usage_metadata"]["total_tokens"]
