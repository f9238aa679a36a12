import gzip
import hashlib
import io
import json
import tarfile
import zlib
from contextlib import suppress

import pytest

from stepwell.core.errors import InvalidInputError
from stepwell.core.local import archive


@pytest.fixture
def file(tmp_path):
    (tmp_path / "source/memory/empty").mkdir(parents=True)
    (tmp_path / "source/memory/é").write_bytes(b"data")
    archive.write(tmp_path / "source", ["memory"], tmp_path / "backup")
    return tmp_path / "backup"


def craft(file, name, kind=tarfile.REGTYPE, **manifest):
    checksums = {name: hashlib.sha256(b"").hexdigest()}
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
