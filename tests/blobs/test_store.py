import hashlib
import io
import os
import random
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import SecretStr, ValidationError

from stepwell.blobs.sealing import Sealer
from stepwell.blobs.storage import CHUNK_BYTES
from stepwell.blobs.store import Blobs, BlobStore
from stepwell.client.doctor import check_blobs
from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, NotFoundError, UnavailableError
from tests.support.programs import free_port

KEY = "k" * 32


def blobs_at(url, namespace="one", key=None, **options):
    settings = Settings(blob_url=str(url), encryption_key=key)
    return Blobs(BlobStore.of(settings), namespace, **options)


def put(blobs, data):
    return blobs.put(io.BytesIO(data), len(data)).digest


def read(blobs, digest):
    return b"".join(blobs.read(digest))


@pytest.mark.parametrize("key", [None, KEY])
def test_contents_of_every_size_come_back(blob_url, key):
    blobs = blobs_at(blob_url, key=key)
    for size in (0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 9 * CHUNK_BYTES):
        data = random.Random(size).randbytes(size)
        assert read(blobs, put(blobs, data)) == data
    assert len(blobs.stored()) == 6


def test_a_copy_outlives_its_namespace_and_no_other_is_dropped(blob_url):
    first, second = blobs_at(blob_url, "a", KEY), blobs_at(blob_url, "ab", KEY)
    digest = put(first, b"rows")
    second.copy_from("a", [digest])
    blobs_at(blob_url, "ab").copy_from("a", [digest])  # As after a crash.
    first.drop()
    first.drop()
    assert (first.stored(), second.stored()) == (set(), {digest})
    assert read(second, digest) == b"rows"
    with pytest.raises(NotFoundError, match="STEPWELL_BLOB_URL"):
        read(first, digest)
    with pytest.raises(NotFoundError):
        blobs_at(blob_url, "c").copy_from("a", [digest])


@pytest.mark.parametrize("size", [10, 9 * CHUNK_BYTES])
def test_a_file_that_changes_meanwhile_is_never_stored_under_the_wrong_digest(blob_url, size):
    class Restless(io.BytesIO):
        def seek(self, *place):
            self.getbuffer()[0] += 1
            return super().seek(*place)

    blobs = blobs_at(blob_url)
    digest = blobs.put(Restless(bytes(size)), size).digest
    assert blobs.stored() == {digest} == {hashlib.sha256(read(blobs, digest)).hexdigest()}


def test_with_a_key_neither_the_name_nor_the_bytes_give_the_content_away(tmp_path):
    earlier = put(blobs_at(tmp_path, "earlier"), b"salary")
    digest = put(blobs_at(tmp_path, key=KEY), b"salary")
    assert earlier not in digest
    assert b"salary" not in (tmp_path / "one" / digest).read_bytes()
    assert read(blobs_at(tmp_path, "earlier", KEY), earlier) == b"salary"
    for key, cause in ((None, "no key is set"), ("x" * 32, "the key is wrong")):
        with pytest.raises(InvalidInputError, match=cause):
            read(blobs_at(tmp_path, key=key), digest)


def test_a_blob_sealed_by_another_library_of_aes_gcm_opens():
    stored = "0b7216e3f7b1c4f7013897bfa68fe4799d2254b9d09259dd89d08541e175b17f98a2a3dab9"
    opened = Sealer(SecretStr("k" * 16)).open("k1", iter([bytes.fromhex(stored)]))
    assert list(opened) == [b"Hello"]


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("damage", ["flipped", "last chunk cut", "emptied", "swapped"])
def test_a_damaged_blob_is_never_read_to_its_end(tmp_path, key, damage):
    blobs, data = blobs_at(tmp_path, key=key), os.urandom(2 * CHUNK_BYTES)
    digest, other = put(blobs, data), put(blobs, b"other")
    path = tmp_path / "one" / digest
    stored = path.read_bytes()
    path.write_bytes(
        {
            "flipped": stored[:99] + bytes([stored[99] ^ 1]) + stored[100:],
            "last chunk cut": stored[: -CHUNK_BYTES - (16 if key else 0)],
            "emptied": b"",
            "swapped": path.with_name(other).read_bytes(),
        }[damage]
    )
    given = []
    with pytest.raises(InvalidInputError, match="backup"):
        given.extend(map(len, blobs.read(digest)))
    assert sum(given) < len(data)


def test_a_blob_is_on_the_disk_before_it_has_its_name_and_the_name_before_put_returns(
    tmp_path, monkeypatch
):
    blobs, synced, fsync = blobs_at(tmp_path), [], os.fsync
    digest = hashlib.sha256(b"rows").hexdigest()

    def watched(descriptor):
        synced.append((os.fstat(descriptor).st_ino, digest in blobs.stored()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    put(blobs, b"rows")
    root, folder, file = (tmp_path / path for path in ("", "one", f"one/{digest}"))
    inodes = [path.stat().st_ino for path in (root, file, folder)]
    assert synced == list(zip(inodes, [False, False, True], strict=True))


def test_an_outage_is_waited_out_until_the_caller_gives_up(tmp_path):
    mount = tmp_path / "mount"
    with pytest.raises(UnavailableError, match="mounted"):
        put(blobs_at(mount), b"rows")
    abandoned = blobs_at(mount, patience=600)
    threading.Timer(0.1, abandoned.abandoned.set).start()
    with pytest.raises(UnavailableError):
        put(abandoned, b"rows")
    threading.Timer(0.1, mount.mkdir).start()
    blobs = blobs_at(mount, patience=60)
    assert read(blobs, put(blobs, b"rows")) == b"rows"


def test_a_read_that_is_cut_off_goes_on_where_it_stopped(tmp_path):
    blobs, data = blobs_at(tmp_path, patience=60), os.urandom(4 * CHUNK_BYTES)
    digest, storage, cuts = put(blobs, data), blobs.store.storage, [3]

    class Flaky:
        def read(self, key):
            for number, chunk in enumerate(storage.read(key)):
                if number in cuts:
                    raise UnavailableError(f"Cut off at {cuts.pop()}.")
                yield chunk

    assert read(replace(blobs, store=replace(blobs.store, storage=Flaky())), digest) == data
    assert not cuts


def test_an_s3_outage_differs_from_a_refusal_and_neither_shows_the_secret(s3_server):
    with pytest.raises(UnavailableError, match="doctor"):
        put(blobs_at(s3_server.url(port=free_port())), b"rows")
    wrong = blobs_at(s3_server.url(secret="hunter2"), patience=600)
    for call in (wrong.stored, lambda: put(wrong, b"rows"), lambda: read(wrong, "abc")):
        with pytest.raises(InvalidInputError, match="refused") as refusal:
            call()
        assert "hunter2" not in str(refusal.value)


async def test_the_doctor_tries_the_store_and_leaves_nothing_there(tmp_path):
    assert (await check_blobs(Settings(blob_url=str(tmp_path)))).status == "ok"
    assert not any(tmp_path.iterdir())
    assert (await check_blobs(Settings(blob_url=str(tmp_path / "absent")))).status == "failed"


def test_with_an_outside_redis_there_is_no_default_store(tmp_path):
    assert BlobStore.of(Settings(home=tmp_path)).storage.place == str(tmp_path / "blobs")
    with pytest.raises(InvalidInputError, match="Set STEPWELL_BLOB_URL"):
        BlobStore.of(Settings(redis_url="redis://127.0.0.1:1"))


@pytest.mark.parametrize(
    "url", ["blobs", "file://blobs", "ftp://a/b", "s3://", "s3://k:se/cret@b", "s3://b?endpont=x"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValidationError, match="s3://bucket/prefix"):
        Settings(blob_url=url)


GROWTH = """
import io, resource, sys, tempfile
from stepwell.blobs.store import Blobs, BlobStore
from stepwell.config.settings import Settings

blobs = Blobs(BlobStore.of(Settings(blob_url=sys.argv[1], encryption_key="k" * 32)), "large")
blobs.put(io.BytesIO(b"warm"), 4)
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
with tempfile.TemporaryFile() as file:
    file.truncate(200_000_000)
    size = sum(map(len, blobs.read(blobs.put(file, 200_000_000).digest)))
blobs.drop()
print(size, peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_large_file_is_streamed_both_ways(blob_url):
    output = subprocess.check_output([sys.executable, "-c", GROWTH, blob_url])
    size, growth = map(int, output.split())
    print(f"grew by {growth / 1e6:.0f} MB")
    assert size == 200_000_000
    assert growth < 80_000_000


@pytest.mark.parametrize(
    "call",
    [
        lambda blobs, digest: list(blobs.read(digest)),
        lambda blobs, _: put(blobs, b"other"),
        lambda blobs, _: blobs.stored(),
        lambda blobs, _: blobs.drop(),
    ],
    ids=["read", "put", "stored", "drop"],
)
def test_a_shared_folder_that_goes_away_during_a_call_is_an_outage(tmp_path, monkeypatch, call):
    (root := tmp_path / "mount").mkdir()
    blobs, is_dir = blobs_at(root), Path.is_dir
    digest = put(blobs, b"content")

    def look_and_unmount(path):
        if (found := is_dir(path)) and path == root:
            root.rename(tmp_path / "away")
        return found

    monkeypatch.setattr(Path, "is_dir", look_and_unmount)
    with pytest.raises(UnavailableError, match="is no folder"):
        call(blobs, digest)
    assert not root.exists()
