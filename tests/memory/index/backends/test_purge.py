"""Embedded Qdrant writes a collection anew, without what was deleted, while it is in use."""

import asyncio
import multiprocessing
import os
import random
import shutil
import signal
from contextlib import aclosing

import pytest

from stepwell import UnavailableError
from stepwell.embedded.purges import PurgeRequests
from stepwell.memory.index.backend import WORDS, Label, Row, Sparse
from stepwell.memory.index.backends import edge, edge_copy
from stepwell.memory.index.backends.edge import EdgeBackend
from stepwell.memory.index.filters import Equals, Filter, HasId, Range, all_of
from stepwell.memory.index.points import point_id
from tests.support.files import files_holding

SECRET, KEPT = "k7Qw2xZp9Lr4", "v3Nb8yTc5Hm1"
POINTS = 200


def row(number, **payload):
    vectors = {"dense": [1.0, float(number)], WORDS: Sparse([number], [1.0])}
    return Row(point_id(number), {"n": number, "version": 0} | payload, vectors)


async def filled(folder):
    backend = EdgeBackend(folder)
    await backend.create("notes", Label("embedder", "dense"), 2)
    await backend.index_fields("notes", {"owner": "tenant", "n": "integer"})
    rows = [row(n, owner=KEPT) for n in range(POINTS)] + [row(POINTS, owner=SECRET)]
    await backend.upsert("notes", rows, replace=True, only_if=None)
    await backend.delete("notes", all_of(Equals("owner", SECRET)))
    await backend.request_purge("notes")
    return backend


async def contents(backend):
    rows, _ = await backend.scroll("notes", Filter(), 10 * POINTS, None, None)
    return {row.id: row.payload for row in rows}


async def test_a_purge_leaves_no_deleted_byte_and_loses_no_write_made_during_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(edge_copy, "_SLICE", 1)
    chance = random.Random(0)
    async with (
        aclosing(await filled(tmp_path / "purged")) as backend,
        aclosing(await filled(tmp_path / "twin")) as twin,
    ):
        assert files_holding(tmp_path / "purged", SECRET)
        purging, changes = asyncio.create_task(backend.purge()), []
        while not purging.done():
            n, version = chance.randrange(POINTS), len(changes) + 1
            rows, few = [row(n, version=version)], all_of(Range("n", gte=n, lt=n + 3))
            unchanged = all_of(Equals("version", 0))
            change = chance.choice(
                [
                    ("upsert", [rows], {"replace": True, "only_if": None}),
                    ("upsert", [rows], {"replace": False, "only_if": None}),
                    ("upsert", [rows], {"replace": True, "only_if": unchanged}),
                    ("set_payload", [few, {"version": version}], {}),
                    ("delete", [all_of(HasId([point_id(n)]), unchanged)], {}),
                ]
            )
            changes.append(change)
            await getattr(backend, change[0])("notes", *change[1], **change[2])
        await purging
        for name, arguments, options in changes:
            await getattr(twin, name)("notes", *arguments, **options)
        expected = await contents(twin)
        assert len(changes) > 5 and await contents(backend) == expected
        for using, query in (("dense", [0.0, -1.0]), (WORDS, Sparse([3, 4, 5], [1.0, 2.0, 3.0]))):
            nearest = [
                await it.nearest("notes", using, query, Filter(), 3, None) for it in (backend, twin)
            ]
            assert list(nearest[0]) == list(nearest[1]) != []
        assert await backend.distinct("notes", "owner", Filter(), 5) == [KEPT]
    assert files_holding(tmp_path / "purged", KEPT)
    assert not files_holding(tmp_path / "purged", SECRET)
    async with aclosing(EdgeBackend(tmp_path / "purged")) as backend:
        assert (await backend.names(), await contents(backend)) == (["notes"], expected)


async def test_a_request_made_during_a_purge_waits_for_the_next(tmp_path):
    async with aclosing(await filled(tmp_path)) as backend:
        purging = asyncio.create_task(backend.purge())
        while not (tmp_path / "notes.1").exists():
            await asyncio.sleep(0)
        await backend.delete("notes", Filter())
        await backend.request_purge("notes")
        await purging
        assert len(PurgeRequests(tmp_path).pending()) == 1
        await backend.purge()
        assert not PurgeRequests(tmp_path).pending() and not files_holding(tmp_path, KEPT)


async def test_a_purge_that_fails_changes_nothing_and_stays_requested(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    async with aclosing(await filled(tmp_path)) as backend:
        with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="has room"):
            patch.setattr(edge, "_write_label", full_disk)
            await backend.purge()
        assert not (tmp_path / "notes.1").exists()
        await backend.purge()
        assert len(await contents(backend)) == POINTS and not files_holding(tmp_path, SECRET)


def _die_in_purge(folder, module, function):
    setattr({"edge": edge, "shutil": shutil}[module], function, lambda *_: os.kill(os.getpid(), 9))
    asyncio.run(EdgeBackend(folder).purge())


@pytest.mark.parametrize("moment", [("edge", "_write_label"), ("shutil", "rmtree")])
async def test_a_purge_that_is_killed_loses_nothing_and_is_done_again(tmp_path, moment):
    await (await filled(tmp_path)).aclose()
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=_die_in_purge, args=(tmp_path, *moment))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    async with aclosing(EdgeBackend(tmp_path)) as backend:
        assert len(await contents(backend)) == POINTS
        await backend.purge()
        assert len(await contents(backend)) == POINTS and not files_holding(tmp_path, SECRET)
