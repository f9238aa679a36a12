"""The backup file: a gzipped tar of one folder for each store, led by a manifest of checksums."""

import gzip
import hashlib
import io
import os
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO, Literal, cast

from pydantic import BaseModel, ValidationError

from stepwell.blobs.storage import flush
from stepwell.core.errors import InvalidInputError
from stepwell.embedded import sparse

Store = Literal["redis", "memory", "blobs"]

FORMAT = 1
_MANIFEST = "stepwell-backup.json"
_MANIFEST_BYTES = 64_000_000
_BLOCK_BYTES = 1 << 16
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError)


class _Versioned(BaseModel):
    format: int


class Manifest(_Versioned):
    created_at: datetime
    stores: list[Store]
    checksums: dict[str, str]


def write(folder: Path, stores: list[Store], file: Path) -> Manifest:
    """Pack `folder`. The file appears whole or not at all, and only its owner can read it."""
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    parts = {name: _parts(path) for name, path in paths.items() if path.is_file()}
    checksums = {name: _checksum_of(paths[name], parts[name]) for name in parts}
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
            # Threads share blobs by hard links, which `read` would refuse.
            tarfile.open(fileobj=raw, mode="w:gz", compresslevel=1, dereference=True) as tar,
        ):
            tar.addfile(entry, io.BytesIO(listing))
            for name, path in paths.items():
                if name in parts:
                    _add(tar, name, path, parts[name])
                else:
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
                found[entry.name] = _unpack(entry, content, target)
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
    except InvalidInputError:
        raise
    except _DAMAGE as error:
        cause = "its manifest is malformed" if isinstance(error, ValidationError) else error
        raise InvalidInputError(
            f"{file} is damaged, or is not a Stepwell backup: {cause}. Nothing was changed.",
            "Use another file that `stepwell backup` wrote.",
        ) from None


def _manifest(tar: tarfile.TarFile, file: Path) -> Manifest:
    entry = tar.next()
    is_manifest = entry and entry.name == _MANIFEST and entry.isreg()
    if not (entry and is_manifest and (content := tar.extractfile(entry))):
        raise tarfile.ReadError("it has no manifest")
    listing = content.read(_MANIFEST_BYTES)
    if (found := _Versioned.model_validate_json(listing).format) != FORMAT:
        raise InvalidInputError(
            f"{file} is a backup of format {found}, and this Stepwell reads format {FORMAT}.",
            "Restore it with the release that wrote it, or a later one.",
        )
    return Manifest.model_validate_json(listing)


def _parts(path: Path) -> list[sparse.Extent]:
    parts = sparse.extents(path)
    # Python misreads a sparse entry whose length does not fit in tar's own header.
    return parts if sum(length for _, length in parts) < 8 << 30 else [(0, path.stat().st_size)]


def _add(tar: tarfile.TarFile, name: str, path: Path, parts: list[sparse.Extent]) -> None:
    entry = tar.gettarinfo(path, name)
    with path.open("rb") as content:
        if parts == [(0, entry.size)] or not entry.size:
            tar.addfile(entry, content)
            return
        # GNU's sparse format 0.1, which `tarfile` reads but does not write.
        layout = [*parts, (entry.size, 0)]
        entry.pax_headers = {
            "GNU.sparse.size": str(entry.size),
            "GNU.sparse.numblocks": str(len(layout)),
            "GNU.sparse.map": ",".join(str(number) for part in layout for number in part),
        }
        with tempfile.TemporaryFile(dir=path.parent) as packed:
            entry.size = sum(packed.write(block) for _, block in sparse.blocks(content, parts))
            packed.seek(0)
            tar.addfile(entry, packed)


def _checksum(size: int, blocks: Iterable[sparse.Block]) -> str:
    digest = hashlib.sha256(f"{size};".encode())
    for offset, block in blocks:
        digest.update(f"{offset},{len(block)};".encode() + block)
    return digest.hexdigest()


def _checksum_of(path: Path, parts: list[sparse.Extent]) -> str:
    with path.open("rb") as content:
        return _checksum(path.stat().st_size, sparse.blocks(content, parts))


def _unpack(entry: tarfile.TarInfo, content: IO[bytes], target: Path | None) -> str:
    parts = cast(list[sparse.Extent] | None, entry.sparse) or [(0, entry.size)]
    if target is None:
        return _checksum(entry.size, sparse.blocks(content, parts))
    sparse.write(target, entry.size, sparse.blocks(content, parts))
    return _checksum_of(target, parts)
