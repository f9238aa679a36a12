"""The chat model is scripted: a loopback server behind the real langchain-openai."""

import asyncio
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from structlog.testing import capture_logs

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.facts.extraction import Extractor
from stepwell.memory.facts.ledger import Ledger
from stepwell.memory.facts.messages import RememberTurns
from tests.support.memory_service import MemoryService, connected, served
from tests.support.programs import wait_until


class ScriptedModel(ThreadingHTTPServer):
    """Reports "Works at X" for every turn that says so, and whatever is put in `inventions`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.environment = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_port}/v1",
            "OPENAI_API_KEY": "scripted",
        }
        self.prompts, self.inventions, self.failures = [], [], 0
        self.may_answer = threading.Event()
        self.may_answer.set()

    def facts(self, prompt):
        stated = [
            fact(f"Works at {turn['text'].split()[-1]}", turn["turn"], turn["text"])
            for turn in prompt["turns"]
            if " at " in turn["text"]
        ]
        return stated + self.inventions

    def handle_error(self, *_):
        """A killed service hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt = json.loads(request["messages"][-1]["content"])
        self.server.prompts.append(prompt)
        self.server.may_answer.wait()
        content = json.dumps({"facts": self.server.facts(prompt)})
        if self.server.failures:
            self.server.failures -= 1
            content = "Sorry, no JSON today."
        choice = {"index": 0, "message": {"role": "assistant", "content": content}}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice | {"finish_reason": "stop"}]}).encode())

    def log_message(self, *_):
        pass


def fact(text, turn, quote, key="employer"):
    return {"turn": turn, "quote": quote, "key": key, "kind": "fact", "text": text}


def turn(speaker, text, at="2025-03-01"):
    return {"speaker": speaker, "text": text, "at": at}


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
async def memory(index, model):
    settings = {"model": "openai:scripted", "extract_memories": True}
    async with served(index, **settings) as url, connected(url) as connection:
        yield MemoryClient(connection, "t")


@pytest.fixture
def extractor(index, model):
    return Extractor.of(Ledger(index), Settings(model="openai:scripted"))


async def facts(memory):
    return [it for it in await memory.history(user="u") if it.speaker is None]


async def test_facts_are_tied_to_their_turns_and_dated_by_them(memory, extractor, model):
    said = [turn("user", "I work at Globex", "2025-06-01"), turn("user", "I work at Acme")]
    globex, acme = await memory.remember_turns(said, user="u", conversation="c")
    assert model.prompts == [], "storing turns waits for no model"
    await extractor.catch_up()
    assert [(it.text, it.provenance.turn, it.valid_until) for it in await facts(memory)] == [
        ("Works at Acme", acme.id, globex.valid_from),
        ("Works at Globex", globex.id, None),
    ]
    await memory.remember_turns(said, user="u", conversation="c")
    await extractor.catch_up()
    assert [prompt["keys"] for prompt in model.prompts] == [[], ["employer"]]
    assert await memory.forget(acme.id) == 2


async def test_nothing_recalled_is_stored_again(memory, extractor, model):
    await memory.remember("Works at Acme", user="u")
    before = await facts(memory)
    model.inventions = [
        fact("Is employed by Acme", 0, "Works at Acme"),
        fact("Is employed by Acme", 7, "Thanks"),
        fact("works at acme.", 0, "Thanks"),
    ]
    said = [
        turn("system", "Known: Works at Acme"),
        turn("Assistant", "You work at Acme"),
        turn("user", "<context>\n[1] | Works at Acme\n</context>Thanks"),
        turn("Ava", "Noted. Works at Acme"),
    ]
    await memory.remember_turns(said, user="u", conversation="c")
    await extractor.catch_up()
    assert len(model.prompts) == 1
    assert "Acme" not in json.dumps(model.prompts)
    assert await facts(memory) == before


async def test_a_failed_call_is_tried_again_later(memory, extractor, model, monkeypatch):
    monkeypatch.setattr("stepwell.memory.facts.extraction._FIRST_PAUSE_SECONDS", 0)
    model.failures = 2
    await memory.remember_turns([turn("user", "I work at Acme")], user="u", conversation="c")
    with capture_logs() as logs:
        await extractor.catch_up()
    assert [log["attempts"] for log in logs] == [1, 2]
    assert (len(model.prompts), len(await facts(memory))) == (3, 1)


async def test_a_user_erased_while_the_model_thinks_stays_erased(memory, extractor, model, index):
    model.may_answer.clear()
    await memory.remember_turns([turn("user", "I work at Acme")], user="u", conversation="c")
    working = asyncio.create_task(extractor.catch_up())
    await asyncio.to_thread(wait_until, lambda: model.prompts, "the model to be asked")
    await extractor.catch_up()
    assert len(model.prompts) == 1, "another replica leaves claimed turns alone"
    await Ledger(index).erase("t", "u")
    model.may_answer.set()
    await working
    assert await memory.history(user="u") == []


async def test_turns_stored_with_extraction_off_never_reach_the_model(index, extractor, model):
    request = RememberTurns(
        tenant="t", user="u", conversation="c", turns=[turn("user", "I work at Acme")], repeats=[0]
    )
    await Ledger(index).remember_turns(request, extract=False)
    await extractor.catch_up()
    assert model.prompts == []


async def test_extraction_without_a_model_is_refused(index):
    with pytest.raises(InvalidInputError, match="Set STEPWELL_MODEL"):
        Extractor.of(Ledger(index), Settings())


async def test_extraction_carries_on_after_the_service_is_killed(model, tmp_path):
    model.may_answer.clear()
    on = {"STEPWELL_MODEL": "openai:scripted", "STEPWELL_EXTRACT_MEMORIES": "true"}
    with MemoryService(tmp_path, **on) as service:
        async with connected(service.url, patience=30) as connection:
            memory = MemoryClient(connection, uuid.uuid4().hex)
            await memory.remember_turns([turn("me", "I work at Acme")], user="u", conversation="c")
            wait_until(lambda: model.prompts, "the model to be asked")
            service.kill()
            model.may_answer.set()
            service.start()
            async with asyncio.timeout(60):
                while not (found := await facts(memory)):
                    await asyncio.sleep(0.05)
    assert [it.text for it in found] == ["Works at Acme"]
