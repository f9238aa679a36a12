import gzip
import hashlib
import io
import json
import subprocess
import tarfile
import zlib
from contextlib import suppress

import pytest

from stepwell import InvalidInputError
from stepwell.embedded import archive, sparse
from tests.support.programs import require_program


@pytest.fixture
def file(tmp_path):
    (tmp_path / "source/memory/empty").mkdir(parents=True)
    (tmp_path / "source/memory/é").write_bytes(b"data")
    archive.write(tmp_path / "source", ["memory"], tmp_path / "backup")
    return tmp_path / "backup"


def craft(file, name, kind=tarfile.REGTYPE, **manifest):
    checksums = {name: hashlib.sha256(b"0;").hexdigest()}
    usual = {"format": 1, "created_at": 0, "stores": ["memory"], "checksums": checksums}
    listing = json.dumps(usual | manifest).encode()
    with tarfile.open(file, "w:gz") as tar:
        first, second = tarfile.TarInfo("stepwell-backup.json"), tarfile.TarInfo(name)
        first.size, second.type = len(listing), kind
        tar.addfile(first, io.BytesIO(listing))
        tar.addfile(second, io.BytesIO())


def test_files_and_empty_folders_come_back(file, tmp_path):
    assert archive.read(file, into=tmp_path / "copy").stores == ["memory"]
    assert (tmp_path / "copy/memory/é").read_bytes() == b"data"
    assert (tmp_path / "copy/memory/empty").is_dir()


@pytest.mark.parametrize("places", [[], [0], [5_000_000, 8_999_996], [0, 70_001, 3_000_000]])
def test_holes_stay_holes_and_ordinary_tar_reads_them_too(tmp_path, places):
    original, source = tmp_path / "original", tmp_path / "source"
    (source / "memory").mkdir(parents=True)
    sparse.write(original, 9_000_000, [(place, b"data") for place in places])
    sparse.copy(str(original), str(source / "memory/page"))
    (source / "memory/then").write_bytes(b"dense" * 500_000)
    (source / "memory/void").touch()
    archive.write(source, ["memory"], tmp_path / "backup")
    archive.read(tmp_path / "backup")
    archive.read(tmp_path / "backup", into=tmp_path / "copy")
    subprocess.run([require_program("tar"), "xf", "backup"], cwd=tmp_path, check=True)
    for copy in (tmp_path / "copy/memory", tmp_path / "memory"):
        assert (copy / "page").read_bytes() == original.read_bytes()
        assert (copy / "then").read_bytes() == b"dense" * 500_000
    assert sparse.extents(tmp_path / "copy/memory/page") == sparse.extents(original)


def test_archive_that_is_cut_or_changed_anywhere_is_refused(file):
    whole = file.read_bytes()
    for at in range(0, len(whole), 3):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]):
            with suppress(OSError, EOFError, zlib.error):
                if gzip.decompress(damaged) == gzip.decompress(whole):
                    continue  # A few bytes, such as the time in the header, mean nothing.
            file.write_bytes(damaged)
            with pytest.raises(InvalidInputError):
                archive.read(file)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"name": "memory/../../outside"}, "does not belong"),
        ({"name": "services/redis.group"}, "does not belong"),
        ({"name": "memory/link", "kind": tarfile.SYMTYPE}, "does not belong"),
        ({"name": "memory/a", "checksums": {"memory/a": "0"}}, "checksums"),
        ({"name": "memory/a", "stores": ["elsewhere"]}, "malformed"),
        ({"name": "memory/a", "format": 2}, "format 2"),
    ],
)
def test_archive_that_backup_did_not_write_is_refused(file, entry, cause):
    craft(file, "memory/a")
    assert archive.read(file)
    craft(file, **entry)
    with pytest.raises(InvalidInputError, match=cause):
        archive.read(file)
