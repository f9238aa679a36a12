"""The chat model is scripted: a loopback server behind the real langchain-openai."""

import asyncio
import json
import uuid

import pytest
from structlog.testing import capture_logs

from stepwell import InvalidInputError
from stepwell.config.settings import Settings
from stepwell.memory.app import fence_of
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.facts.service.extraction import Extractor
from stepwell.memory.facts.service.ledger import Ledger
from tests.support.memory_service import MemoryService, connected, served
from tests.support.programs import wait_until
from tests.support.scripted_extraction import fact, scripted_model


def turn(speaker, text, at="2025-03-01"):
    return {"speaker": speaker, "text": text, "at": at}


@pytest.fixture
def model(monkeypatch):
    with scripted_model(monkeypatch) as server:
        yield server


@pytest.fixture
async def memory(index, model):
    settings = {"model": "openai:scripted", "extract_memories": True}
    async with served(index, **settings) as url, connected(url) as connection:
        yield MemoryClient(connection, "t")


@pytest.fixture
def extractor(index, model):
    return Extractor.of(Ledger(index), fence_of(index), Settings(model="openai:scripted"))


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
    monkeypatch.setattr("stepwell.memory.facts.service.extraction._FIRST_PAUSE_SECONDS", 0)
    model.failures = 2
    await memory.remember_turns([turn("user", "I work at Acme")], user="u", conversation="c")
    with capture_logs() as logs:
        await extractor.catch_up()
    assert [log["attempts"] for log in logs] == [1, 2]
    assert not any("exc_info" in log or "Sorry" in str(log) for log in logs), "it may quote a turn"
    assert (len(model.prompts), len(await facts(memory))) == (3, 1)


async def test_a_user_erased_while_the_model_thinks_stays_erased(
    memory, extractor, model, memory_connection
):
    model.may_answer.clear()
    await memory.remember_turns([turn("user", "I work at Acme")], user="u", conversation="c")
    working = asyncio.create_task(extractor.catch_up())
    await asyncio.to_thread(wait_until, lambda: model.prompts, "the model to be asked")
    await extractor.catch_up()
    assert len(model.prompts) == 1, "another replica leaves claimed turns alone"
    await memory_connection.erase("t", "u")
    model.may_answer.set()
    await working
    assert await memory.history(user="u") == []


async def test_turns_stored_with_extraction_off_never_reach_the_model(
    memory_connection, extractor, model
):
    memory = MemoryClient(memory_connection, "t")
    await memory.remember_turns([turn("user", "I work at Acme")], user="u", conversation="c")
    await extractor.catch_up()
    assert model.prompts == []


async def test_extraction_without_a_model_is_refused(index):
    with pytest.raises(InvalidInputError, match="Set STEPWELL_MODEL"):
        Extractor.of(Ledger(index), fence_of(index), Settings())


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
