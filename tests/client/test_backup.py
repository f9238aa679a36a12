import asyncio
import gzip
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import redis

from stepwell import ConflictError, InvalidInputError, NotFoundError, connect
from stepwell.client.backup import back_up, restore
from stepwell.config.settings import Settings
from stepwell.db.keys import Keyspace
from stepwell.embedded.control import shut_down_all
from stepwell.embedded.redis.server import redis_service
from stepwell.runtime.archive.moving import move_due

OUTSIDE = "redis://outside.invalid"


@pytest.fixture
def old(tmp_path):
    yield Settings(home=tmp_path / "old")
    shut_down_all(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    yield Settings(home=tmp_path / "new")
    shut_down_all(tmp_path / "new")


@pytest.fixture
def file(old, tmp_path):
    with opened(old) as data:
        data.set("key", "backed up")
    return back_up(old, tmp_path / "backup").file


@contextmanager
def opened(settings):
    service = redis_service(settings)
    with redis.Redis(unix_socket_path=str(service.attach()), retry=None, protocol=2) as data:
        yield data
    service.detach()


async def test_memories_are_backed_up_under_a_live_client_and_restored_elsewhere(
    old, new, tmp_path
):
    async with connect(home=old.home) as app:
        await app.memory.remember("Works at Acme", user="u1")
        await asyncio.to_thread(back_up, old, tmp_path / "backup")
        await app.memory.remember("Works at Globex too", user="u1")
    await asyncio.to_thread(restore, new, tmp_path / "backup")
    async with connect(home=new.home) as app:
        assert [x.text for x in await app.memory.recall("work", user="u1")] == ["Works at Acme"]


async def test_files_are_backed_up_also_those_that_two_threads_hold_by_a_hard_link(
    old, new, tmp_path
):
    async with connect(home=old.home) as app:
        for thread in ("first", "second"):
            await app.files.put(thread, "in.csv", b"rows")
        one, other = old.home.glob("blobs/[!m]*/*")  # Not the mark.
        other.unlink()
        other.hardlink_to(one)
        assert "blobs" in (await asyncio.to_thread(back_up, old, tmp_path / "backup")).stores
    await asyncio.to_thread(restore, new, tmp_path / "backup")
    async with connect(home=new.home) as app:
        assert [await app.files.get(it, "in.csv") for it in ("first", "second")] == [b"rows"] * 2


async def test_archived_history_is_backed_up(old, new, tmp_path):
    async with connect(home=old.home) as app:
        await app.files.put("t", "in.csv", b"rows")
        await asyncio.sleep(0.003)
        await move_due(app._tenant.partition, app._backend.blobs, after=0, stay=0)
        assert not await app._tenant.has("thread", "t", "files")
        await asyncio.to_thread(back_up, old, tmp_path / "backup")
    await asyncio.to_thread(restore, new, tmp_path / "backup")
    async with connect(home=new.home) as app:
        assert await app.files.get("t", "in.csv") == b"rows"


def test_backup_under_load_is_of_one_moment_and_has_what_was_acknowledged(old, new, tmp_path):
    done = threading.Event()

    def write_in_pairs(data):
        while not done.is_set():
            data.pipeline().incr("left").set("bulk", bytes(20_000)).incr("right").execute()

    with opened(old) as data, ThreadPoolExecutor() as pool:
        data.mset({"left": 1, "right": 1})
        writer = pool.submit(write_in_pairs, data)
        try:
            acknowledged = int(data.get("right"))
            back_up(old, tmp_path / "backup")
        finally:
            done.set()
        writer.result()
    restore(new, tmp_path / "backup")
    with opened(new) as data:
        assert int(data.get("left")) == int(data.get("right")) >= acknowledged


def test_backup_is_private_and_holds_nothing_that_was_deleted(old, file):
    with opened(old) as data:
        data.set("secret", "erased by request")
        data.delete("secret")
    back_up(old, file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert b"backed up" in gzip.decompress(file.read_bytes())
    assert b"erased by request" not in gzip.decompress(file.read_bytes())


def test_restore_keeps_what_it_replaces(old, file):
    with opened(old) as data:
        data.set("key", "later")
    replaced = restore(old, file).replaced
    with opened(old) as data, opened(Settings(home=replaced)) as aside:
        assert (data.get("key"), aside.get("key")) == (b"backed up", b"later")
    shut_down_all(replaced)


def test_runs_of_every_prefix_are_held_before_the_data_is_in_place(old, new, file, monkeypatch):
    async def mark_as_held(database, prefix):
        assert not (new.home / "redis").exists()
        return await database.execute("SADD", "held", prefix)

    with opened(old) as data:
        data.mset({Keyspace.of_tenant(prefix, "acme").key("run"): 1 for prefix in ("a", "b.c")})
    back_up(old, file)
    monkeypatch.setattr("stepwell.runtime.restoring.hold_unfinished", mark_as_held)
    assert restore(new, file).held_runs == 2
    with opened(new) as data:
        assert data.smembers("held") == {b"a", b"b.c"}


def test_restore_is_refused_while_a_client_is_connected(old, file):
    with opened(old) as data:
        data.set("key", "later")
        with pytest.raises(ConflictError, match="in use"):
            restore(old, file)
        assert data.get("key") == b"later"


def test_file_that_is_damaged_or_missing_touches_nothing(new, file):
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InvalidInputError, match="damaged"):
        restore(new, file)
    with pytest.raises(InvalidInputError, match="No such file"):
        restore(new, file.with_name("missing"))
    assert not new.home.exists()


def test_backup_replaces_no_other_file_and_explains_a_bad_path(old, file, tmp_path):
    file.write_text("notes")
    for taken in (file, tmp_path):
        with pytest.raises(ConflictError, match="not an earlier backup"):
            back_up(old, taken)
    with pytest.raises(InvalidInputError, match="No such file"):
        back_up(old, tmp_path / "missing/backup")
    assert file.read_text() == "notes"


def test_home_without_data_is_not_taken_for_an_empty_deployment(new, tmp_path):
    with pytest.raises(NotFoundError, match="STEPWELL_HOME"):
        back_up(new, tmp_path / "backup")


def test_stores_behind_urls_are_left_out_with_advice(old, file):
    outside = old.model_copy(update={"redis_url": OUTSIDE})
    with pytest.raises(NotFoundError, match="redis-cli --rdb"):
        back_up(outside, file)
    with pytest.raises(InvalidInputError, match="redis-cli --rdb"):
        restore(outside, file)
    partial = back_up(old.model_copy(update={"qdrant_url": "http://outside.invalid"}), file)
    assert partial.stores == ["redis"]
    assert "STEPWELL_QDRANT_URL" in partial.left_out[0]
