"""Which turns are new, which are sent again, and which stay forgotten."""

import asyncio
import random

import pytest

from stepwell.core.memories import Provenance
from stepwell.memory.facts.client import BoundMemory, MemoryClient
from stepwell.memory.facts.messages import Record
from stepwell.memory.facts.records import NEVER, memory_id
from stepwell.memory.facts.service.ledger import Ledger
from tests.support.memory_service import connected


class Chat:
    """One conversation, with a letter for each turn."""

    def __init__(self, memory, user="ada"):
        self.memory, self.user = memory, user

    async def send(self, letters, **fields):
        turns = [{"speaker": "ada", "text": letter, **fields} for letter in letters]
        return await self.memory.remember_turns(turns, user=self.user, conversation="c")

    async def kept(self):
        return "".join(it.text for it in await self.memory.list(user=self.user))


@pytest.fixture
async def connection(memory_url):
    async with connected(memory_url) as connection:
        yield connection


@pytest.fixture
def chat(connection, settings):
    return Chat(MemoryClient(connection, settings.tenant))


async def test_yes_that_is_said_twice_and_sent_singly_is_kept_twice(chat):
    await chat.send("Y")
    await chat.send("Y")
    await asyncio.gather(chat.send("Y"), chat.send("Y"))
    assert await chat.kept() == "YYYY"


@pytest.mark.parametrize(
    ("sendings", "kept"),
    [
        pytest.param("aY bY cY", "aYbYcY", id="exchanges"),
        pytest.param("Ya Yb", "YaYb", id="exchanges that begin alike"),
        pytest.param("ab QY cd QY", "abQYcdQY", id="the same exchange later on"),
        pytest.param("a aY aYbY aYbY aY", "aYbY", id="the whole conversation"),
        pytest.param("a Y b Y aYbYcY", "aYbYcY", id="singly, then whole"),
        pytest.param("aYb Ybc bcY cYd", "aYbcYd", id="a window"),
        pytest.param("ab bc cd", "abcd", id="a window of two"),
        pytest.param("SYa SYaub SubYc SYcYd SYdNe", "SYaubYcYdNe", id="a window below a prompt"),
        pytest.param("Sabc TabcY", "SabcTY", id="another first turn"),
        pytest.param("abc abd", "abcd", id="another last turn"),
        pytest.param("abcde abdef", "abcdef", id="a turn left out"),
    ],
)
async def test_each_turn_is_kept_once_however_the_conversation_is_sent(chat, sendings, kept):
    for letters in sendings.split():
        await chat.send(letters)
    assert await chat.kept() == kept


async def test_equal_lists_sent_at_once_are_kept_once_and_a_dated_turn_always_is(chat):
    await asyncio.gather(chat.send("aYbY"), chat.send("aYbY"), chat.send("aYbYc"))
    for _ in range(2):
        await chat.send("Y", at="2030-01-01")
    kept = await chat.memory.history(user="ada")
    assert sorted(it.text for it in kept) == sorted("aYbYcY")  # Any of the three may come first.


@pytest.mark.parametrize("fields", [{}, {"at": "2025-01-01"}])
async def test_a_forgotten_turn_stays_gone_when_the_conversation_is_sent_again(chat, fields):
    _, secret, _ = await chat.send("aSb", **fields)
    assert await chat.memory.forget(secret.id) == 1
    assert [it.text for it in await chat.send("aSbc", **fields)] == ["a", "b", "c"]
    await chat.send("S", **fields)
    await chat.send("xS", **fields, metadata={"sent": "again"})
    assert await chat.kept() == "abcx"


@pytest.mark.parametrize("fields", [{}, {"at": "2025-01-01"}])
async def test_a_forgotten_turn_stays_gone_whatever_its_spacing(chat, fields):
    _, secret = await chat.send(["a", "<context>Recalled.</context>\n\nMy\r\nPIN"], **fields)
    await chat.memory.forget(secret.id)
    await chat.send(["a", "My\nPIN", "b"], **fields)
    assert await chat.kept() == "ab"


async def test_forgotten_words_that_are_plainly_said_anew_are_kept(chat):
    _, secret, _ = await chat.send("aSb")
    await chat.memory.forget(secret.id, user="ada")
    await chat.send("aSbS")
    assert await chat.kept() == "abS"
    [later] = await chat.send("S", at="2999-01-01")
    assert later.text == "S"


async def test_an_erase_also_removes_what_tells_of_forgotten_turns(chat, connection, settings):
    [secret] = await chat.send("S")
    await chat.memory.forget(secret.id)
    await connection.erase(settings.tenant, "ada")
    await chat.send("S")
    assert await chat.kept() == "S"


async def test_turns_of_the_first_release_are_known_again(index, memory_connection):
    chat = Chat(MemoryClient(memory_connection, "t"))
    step = Provenance(run="r1")
    old = [
        Record(
            id=memory_id("ada", "turn", "c", "ada", text, NEVER, "{}", 0),
            text=text,
            user="ada",
            speaker="ada",
            conversation="c",
            position=position,
            provenance=step,
        )
        for position, text in enumerate("aSb")
    ]
    await Ledger(index).restore("t", old)
    replay = BoundMemory(memory_connection, "t", "ada", [])
    turn = {"speaker": "ada", "text": "b"}
    await replay.remember_turns([turn], conversation="c", provenance=step, write_id="w")
    await chat.memory.forget(old[1].id)
    await chat.send("aSbc")
    assert await chat.kept() == "abc"


async def test_seeded_conversations_lose_no_turn_and_bring_back_none(chat):
    """Few words, so that they repeat. The conversation goes in singly or whole, by chance."""
    for seed in range(4):
        chance, chat = random.Random(seed), Chat(chat.memory, f"user {seed}")
        said, forgotten = "ab", set()
        ids = [it.id for it in await chat.send(said)]
        for _ in range(12):
            said += (letter := chance.choice("YYNQ"))
            is_unclear = any(said[place] == letter for place in forgotten)
            ids.append(
                (await chat.send(said if is_unclear or chance.random() < 0.5 else letter))[-1].id
            )
            if chance.random() < 0.25:
                forgotten.add(place := chance.randrange(len(said)))
                await chat.memory.forget(ids[place])
        await chat.send(said)
        assert await chat.kept() == "".join(x for n, x in enumerate(said) if n not in forgotten)
