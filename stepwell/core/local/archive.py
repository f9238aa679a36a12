"""The backup file: a gzipped tar of one folder for each store, led by a manifest of checksums."""

import gzip
import hashlib
import io
import os
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from stepwell.core.errors import InvalidInputError
from stepwell.core.local.swap import flush

Store = Literal["redis", "memory"]

FORMAT = 1
_MANIFEST = "stepwell-backup.json"
_MANIFEST_BYTES = 64_000_000
_BLOCK_BYTES = 1 << 16
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValidationError)


class _Versioned(BaseModel):
    format: int


class Manifest(_Versioned):
    created_at: datetime
    stores: list[Store]
    checksums: dict[str, str]


def write(folder: Path, stores: list[Store], file: Path) -> Manifest:
    """Pack `folder`. The file appears whole or not at all, and only its owner can read it."""
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    checksums = {name: _checksum(path) for name, path in paths.items() if path.is_file()}
    manifest = Manifest(
        format=FORMAT, created_at=datetime.now(UTC), stores=stores, checksums=checksums
    )
    listing = manifest.model_dump_json(indent=1).encode()
    entry = tarfile.TarInfo(_MANIFEST)
    entry.size = len(listing)
    descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=".stepwell-backup-")
    draft = Path(name)
    try:
        with (
            os.fdopen(descriptor, "wb") as raw,
            tarfile.open(fileobj=raw, mode="w:gz", compresslevel=1) as tar,
        ):
            tar.addfile(entry, io.BytesIO(listing))
            for name, path in paths.items():
                tar.add(path, name, recursive=False)
        flush(draft)
        draft.replace(file)
        flush(file.parent)
    finally:
        draft.unlink(missing_ok=True)
    return manifest


def read_manifest(file: Path) -> Manifest:
    with _opened(file) as (_, manifest):
        return manifest


def read(file: Path, into: Path | None = None) -> Manifest:
    """Check every byte of the archive, and unpack it if there is a folder to unpack it into."""
    with _opened(file) as (tar, manifest):
        found = {}
        while entry := tar.next():
            parts = PurePosixPath(entry.name).parts
            is_inside = parts and parts[0] in manifest.stores and ".." not in parts
            if not is_inside or not (entry.isdir() or entry.isreg()):
                raise tarfile.ReadError(f"{entry.name!r} does not belong in it")
            target = into / entry.name if into else None
            if content := tar.extractfile(entry):
                found[entry.name] = _unpack(content, target)
            elif target:
                target.mkdir(mode=0o700, parents=True, exist_ok=True)
        if found != manifest.checksums:
            raise tarfile.ReadError("its files do not match their checksums")
        return manifest


@contextmanager
def _opened(file: Path) -> Iterator[tuple[tarfile.TarFile, Manifest]]:
    try:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            yield tar, _manifest(tar, file)
            while stream.read(_BLOCK_BYTES):  # gzip tests its own checksum at the very end.
                pass
    except _DAMAGE as error:
        cause = "its manifest is malformed" if isinstance(error, ValidationError) else error
        raise InvalidInputError(
            f"{file} is damaged, or is not a Stepwell backup: {cause}. Nothing was changed. "
            "Use another file that `stepwell backup` wrote."
        ) from None


def _manifest(tar: tarfile.TarFile, file: Path) -> Manifest:
    entry = tar.next()
    is_manifest = entry and entry.name == _MANIFEST and entry.isreg()
    if not (entry and is_manifest and (content := tar.extractfile(entry))):
        raise tarfile.ReadError("it has no manifest")
    listing = content.read(_MANIFEST_BYTES)
    if (found := _Versioned.model_validate_json(listing).format) != FORMAT:
        raise InvalidInputError(
            f"{file} is a backup of format {found}, and this Stepwell reads format {FORMAT}. "
            "Restore it with the release that wrote it, or a later one."
        )
    return Manifest.model_validate_json(listing)


def _checksum(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _unpack(content: IO[bytes], target: Path | None) -> str:
    digest = hashlib.sha256()
    with (target or Path(os.devnull)).open("wb") as output:
        while block := content.read(_BLOCK_BYTES):
            digest.update(block)
            output.write(block)
    return digest.hexdigest()
