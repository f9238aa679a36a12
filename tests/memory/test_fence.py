"""Two copies of the service on one Qdrant, of which one stalls at the worst moment."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from stepwell import ConflictError, StepwellError, UnavailableError
from stepwell.core.errors import FencedError
from stepwell.graphs.step.store import UserStore
from stepwell.memory import fence
from stepwell.memory.app import fence_of
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.index.index import Index
from stepwell.memory.knowledge.client import KnowledgeClient
from tests.support.memory_service import connected, served

# Copies share a Qdrant server. The embedded one admits a single process.
on_a_server = pytest.mark.parametrize("backend", ["client"], indirect=True)

TURNS = [{"speaker": "ada", "text": f"Turn {n}"} for n in range(66)]


class Stalling:
    """A real back end. Once `stall` is set, it is awaited between the next check and its upsert."""

    def __init__(self, backend):
        self._backend, self.stall, self.dies = backend, None, False

    def __getattr__(self, name):
        return getattr(self._backend, name)

    async def upsert(self, *arguments, **options):
        stall, self.stall = self.stall, None
        if stall:
            await stall()
        await self._backend.upsert(*arguments, **options)
        if stall and self.dies:
            raise UnavailableError("It died.")


class Lease:
    """In the place of a worker's, whose own tests use Redis."""

    def __init__(self, seconds, delay=0, lost_after=None):
        self.seconds, self._delay, self._lost_after, self.asked = seconds, delay, lost_after, []

    async def cover(self, seconds, write):
        if len(self.asked) == self._lost_after:
            raise FencedError("Lost.")
        self.asked.append(seconds)
        await asyncio.sleep(self._delay)
        return await write()


def store_of(connection, lease=None, user="ada"):
    return UserStore(connection, "t", user, lease)


async def held(connection, user="ada"):
    memories = await MemoryClient(connection, "t").history(user=user)
    misses = await KnowledgeClient(connection, "t").misses()
    items = await store_of(connection, user=user).asearch(())
    return [*(it.text for it in memories), *(it.query for it in misses), *(it.key for it in items)]


WRITES = {
    "memory": lambda it: MemoryClient(it, "t").remember("Likes tea", user="ada", key="drink"),
    "turns": lambda it: MemoryClient(it, "t").remember_turns(TURNS, user="ada", conversation="c"),
    "item": lambda it: store_of(it).aput(("notes",), "k", {"v": "tea"}),
    "miss": lambda it: KnowledgeClient(it, "t").retrieve("docs", "zebra", user="ada"),
}


@pytest.fixture
async def copies(backend, embedder):
    @asynccontextmanager
    async def copy(backend):
        async with served(Index(backend, embedder)) as url, connected(url) as connection:
            yield connection

    stalling = Stalling(backend)
    async with copy(stalling) as slow, copy(backend) as other:
        await KnowledgeClient(other, "t").ingest([], "docs")
        yield SimpleNamespace(slow=slow, other=other, backend=stalling)


async def test_a_write_that_an_erase_overtakes_after_its_check_is_taken_back(copies):
    async def erase_and_return():
        await copies.other.erase("t", "ada")
        await MemoryClient(copies.other, "t").remember("Is back", user="ada")

    for kind, write in WRITES.items():
        copies.backend.stall = erase_and_return
        if kind == "miss":
            assert await write(copies.slow) == []
        else:
            with pytest.raises(ConflictError, match="erased after this write began"):
                await write(copies.slow)
        assert await held(copies.other) == ["Is back"], kind


@on_a_server
async def test_the_late_write_of_a_copy_that_then_dies_is_swept(copies, index):
    copies.backend.dies = True
    for kind, write in WRITES.items():
        copies.backend.stall = lambda: copies.other.erase("t", "ada")
        with suppress(StepwellError):
            await write(copies.slow)
        assert await held(copies.other), kind
        await MemoryClient(copies.other, "t").remember("Is back", user="ada")
        await fence_of(index).sweep()
        assert await held(copies.other) == ["Is back"], kind
        await copies.other.erase("t", "ada")


@on_a_server
async def test_a_call_is_refused_whichever_of_its_requests_an_erase_overtakes(copies):
    send = copies.slow.request

    async def overtaken(write, number):
        sent = []

        async def request(path, body):
            sent.append(path)
            if len(sent) == number:
                await asyncio.sleep(0.1)
                await copies.other.erase("t", "ada")
            return await send(path, body)

        with suppress(ConflictError):
            await write(SimpleNamespace(request=request))
        return len(sent) >= number

    for kind, write in WRITES.items():
        number = 1
        while await overtaken(write, number):
            assert await held(copies.other) == [], (kind, number)
            number += 1
        assert number > 2 and await held(copies.other), kind
        await copies.other.erase("t", "ada")


@on_a_server
async def test_an_import_leaves_out_a_user_who_is_erased_during_it(copies, tmp_path):
    lines = [{"user": user, "text": f"Fact {n}"} for n in range(2) for user in ("bo", "ada", "cy")]
    (tmp_path / "lines").write_text("\n".join(map(json.dumps, lines)))
    copies.backend.stall = lambda: copies.other.erase("t", "ada")
    assert await MemoryClient(copies.slow, "t").import_file(tmp_path / "lines") == 4
    assert [len(await held(copies.other, user)) for user in ("bo", "ada", "cy")] == [2, 0, 2]


@on_a_server
async def test_a_permit_that_has_expired_on_its_way_is_refused(memory_connection):
    with pytest.raises(FencedError):
        await store_of(memory_connection, Lease(0.1, 0.06, lost_after=1)).aput(("a",), "k", {})
    assert await held(memory_connection) == []


@on_a_server
async def test_a_write_that_is_slower_than_the_lease_gets_a_longer_one(memory_connection):
    lease = Lease(0.05, delay=0.06)
    await store_of(memory_connection, lease).aput(("a",), "k", {})
    assert lease.asked[:3] == [0.05, 0.1, 0.2]
    assert await held(memory_connection) == ["k"]


@pytest.mark.parametrize("is_new", [True, False])
async def test_a_put_that_stalls_after_its_check_cannot_undo_a_later_one(copies, is_new):
    successor = store_of(copies.other)
    if not is_new:
        await successor.aput(("a",), "k", {"by": "nobody"})
    copies.backend.stall = lambda: successor.aput(("a",), "k", {"by": "the successor"})
    await store_of(copies.slow).aput(("a",), "k", {"by": "the former worker"})
    assert (await successor.aget(("a",), "k")).value == {"by": "the successor"}


@on_a_server
async def test_an_erase_whose_reply_was_lost_reports_the_same_and_spares_what_came_since(
    memory_connection,
):
    memory, request = (
        MemoryClient(memory_connection, "t"),
        {"tenant": "t", "user": "ada", "id": "1"},
    )
    await memory.remember("Likes tea", user="ada")
    await memory.remember("Likes milk", user="ada")
    first = await memory_connection.request("/v1/erase", request)
    await memory.remember("Is back", user="ada")
    assert await memory_connection.request("/v1/erase", request) == first
    assert (first["memories"], await held(memory_connection)) == (2, ["Is back"])


async def test_the_mark_of_an_erase_goes_after_a_week_and_so_do_older_permits(
    memory_connection, index, monkeypatch
):
    async def a_week_passes(seconds, write):
        await memory_connection.erase("t", "ada")
        monkeypatch.setattr(fence, "time", SimpleNamespace(time=lambda: time.time() + 8 * 86_400))
        await fence_of(index).sweep()
        return await write()

    lease = SimpleNamespace(seconds=10**7, cover=a_week_passes)
    with pytest.raises(ConflictError, match="over 7 days ago"):
        await store_of(memory_connection, lease).aput(("a",), "k", {})
    assert await index._backend.count("erasures", fence.Filter()) == 0
