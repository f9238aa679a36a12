"""A reader sees one whole version of a document, whatever happens to its writers."""

import asyncio
import itertools
import multiprocessing
import os
import random
import signal
from contextlib import aclosing

import pytest

from stepwell import UnavailableError
from stepwell.memory.index.backends.edge import EdgeBackend
from stepwell.memory.index.embedder import Embedder, load_model
from stepwell.memory.index.filters import Filter
from stepwell.memory.index.index import Index
from stepwell.memory.knowledge.messages import Document, Query, Write
from stepwell.memory.knowledge.sections import Section
from stepwell.memory.knowledge.service import writing
from stepwell.memory.knowledge.service.chunking import Chunker
from stepwell.memory.knowledge.service.retrieval import Retriever
from stepwell.memory.knowledge.service.store import Store

ADDRESS = {"tenant": "t", "collection": "c"}

# Replicas share a Qdrant server. The embedded one admits a single process.
on_a_server = pytest.mark.parametrize("backend", ["client"], indirect=True)


def version(number):
    return frozenset(["refund terms", f"refund window {number}", f"refund fee {number}"])


class Interrupted:
    """A real back end that awaits `pause(operation)` before each operation."""

    def __init__(self, backend, pause):
        self._backend, self._pause = backend, pause

    def __getattr__(self, operation):
        async def call(*arguments, **options):
            await self._pause(operation)
            return await getattr(self._backend, operation)(*arguments, **options)

        return call


class Replica:
    """One memory service, which shares nothing with another but Qdrant."""

    def __init__(self, backend, embedder, settings):
        self.store = Store(Index(backend, embedder))
        self._writer = writing.Writer(self.store, Chunker(embedder.tokenizer, 256))
        self._retriever = Retriever(self.store, settings)

    async def write(self, texts, readers=None):
        sections = [Section(text=text) for text in sorted(texts)]
        document = Document(source="d", sections=sections, readers=readers)
        return await self._writer.write(Write(**ADDRESS, documents=[document]))

    async def read(self, *groups, scope="chunks"):
        query = Query(**ADDRESS, query="refund", k=20, groups=groups, scope=scope)
        passages = (await self._retriever.retrieve(query)).passages
        return frozenset(text for passage in passages for text in passage.text.split("\n\n"))


@pytest.fixture
def replica(backend, embedder, settings):
    return lambda pause=None: Replica(
        Interrupted(backend, pause) if pause else backend, embedder, settings
    )


def at_write(number, action):
    writes = itertools.count()

    async def pause(operation):
        if operation in ("upsert", "set_payload", "delete") and next(writes) == number:
            await action()

    return pause


async def test_a_writer_that_dies_at_any_write_leaves_one_version_with_its_readers(replica):
    async def die():
        raise UnavailableError("died")

    healthy = replica()
    seen = []
    for step in itertools.count():
        await healthy.write(version(1), ["old"])
        assert await healthy.store.chunks.count(Filter()) == 3
        try:
            await replica(at_write(step, die)).write(version(2), ["new"])
        except UnavailableError:
            seen.append((await healthy.read("old"), await healthy.read("new")))
        else:
            break
    assert set(seen) == {(version(1), frozenset()), (frozenset(), version(2))}


@on_a_server
async def test_a_writer_that_stalls_at_any_write_cannot_harm_its_successor(replica):
    healthy = replica()
    overtaken = []

    async def overtake():
        await healthy.write(version(3), ["third"])
        overtaken.append(await healthy.read("third"))

    for step in range(8):
        await healthy.write(version(1), ["first"])
        await replica(at_write(step, overtake)).write(version(2), ["second"])
        views = [await healthy.read(group) for group in ("first", "second", "third")]
        assert views in ([set(), version(2), set()], [set(), set(), version(3)])
        assert await healthy.store.chunks.count(Filter()) == 3
    assert set(overtaken) == {version(3)}


@on_a_server
async def test_a_reader_that_is_overtaken_at_any_read_sees_one_version(replica):
    healthy = replica()
    await healthy.write(version(0))
    for step in range(12):
        reads = itertools.count()

        async def pause(operation, step=step, reads=reads):
            if operation in ("get", "nearest") and next(reads) == step // 2:
                await healthy.write(version(step + 1))

        seen = await replica(pause).read(scope="documents" if step % 2 else "chunks")
        assert seen in map(version, range(step + 2))


@on_a_server
async def test_replicas_that_race_never_show_a_mixture(replica):
    chance = random.Random(7)

    async def jitter(_):
        await asyncio.sleep(chance.random() / 500)

    async def rewrite(numbers):
        writer = replica(jitter)
        for number in numbers:
            await writer.write(version(number))

    reader = replica(jitter)
    await reader.write(version(0))
    writers = asyncio.gather(rewrite([1, 2, 3]), rewrite([4, 5, 6]), rewrite([1, 5, 3]))
    seen = set()
    while not writers.done():
        seen.add(await reader.read())
    await writers
    assert seen <= set(map(version, range(7)))
    assert await reader.read() in (version(3), version(6))
    assert await reader.store.chunks.count(Filter()) == 3


@on_a_server
async def test_a_long_document_goes_in_over_several_requests(replica, monkeypatch):
    monkeypatch.setattr(writing, "_EMBEDDING_SECONDS", 0)
    monkeypatch.setattr(writing, "_SLICE", 2)
    service = replica()
    await service.write(["refund terms"])
    first = await service.write({*version(1), *version(2)})
    assert (first.outcomes, first.embedded) == (None, 2)
    assert await service.read() == {"refund terms"}
    second = await service.write({*version(1), *version(2)})
    assert (second.outcomes, second.embedded) == (["updated"], 2)


def rewrite_until_killed(folder, settings, write):
    async def die():
        os.kill(os.getpid(), signal.SIGKILL)

    async def rewrite():
        backend, embedder = EdgeBackend(folder), Embedder(load_model(settings.embedder))
        await Replica(backend, embedder, settings).write(version(1))
        doomed = Replica(Interrupted(backend, at_write(write, die)), embedder, settings)
        await doomed.write(version(2))

    asyncio.run(rewrite())


@pytest.mark.parametrize(("write", "live"), [(3, 1), (4, 2)], ids=["before commit", "after commit"])
async def test_sigkill_with_both_versions_on_disk_leaves_one_to_read(
    settings, embedder, tmp_path, write, live
):
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=rewrite_until_killed, args=(tmp_path, settings, write))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL

    async with aclosing(EdgeBackend(tmp_path)) as backend:
        restarted = Replica(backend, embedder, settings)
        assert await restarted.store.chunks.count(Filter()) == 5
        assert await restarted.read() == version(live)
        assert (await restarted.write(version(2))).embedded == 0
        assert await restarted.read() == version(2)
        assert await restarted.store.chunks.count(Filter()) == 3
