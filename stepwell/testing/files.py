"""A workspace that lasts for one rehearsal, with its blobs in a temporary folder."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from stepwell.blobs import contents
from stepwell.blobs.changes import Change, listing_of
from stepwell.blobs.sealing import Sealer
from stepwell.blobs.storage import FolderStorage
from stepwell.blobs.store import Blobs, BlobStore
from stepwell.graphs.host import Entry, Host


class TemporaryFiles:
    has_store = True

    def __init__(self, host: Host, cleanup: ExitStack) -> None:
        self._host, self._cleanup = host, cleanup
        self.log: list[Change] = []

    @cached_property
    def _blobs(self) -> Blobs:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-blobs-"))
        return Blobs(BlobStore(FolderStorage(Path(folder)), Sealer(None)), "test")

    async def put(self, files: object) -> None:
        settings = self._host.settings
        given = contents.checked_files(files, settings)
        self.log.append(Change("put", dict(await contents.store_all(given, self._blobs, settings))))

    def contents(self, *, is_waiting: bool) -> dict[str, bytes]:
        listing = listing_of(self.log, drafts_of=self._host.run.id if is_waiting else None)
        files = sorted((path, node) for path, node in listing.items() if node.kind == "file")
        return {path: b"".join(self._blobs.read(node.content)) for path, node in files}

    async def open(self) -> tuple[Sequence[Change], Blobs]:
        return list(self.log), self._blobs

    async def record(self, change: Change, *entries: Entry) -> None:
        self.log.append(change)
        await self._host.journal.write(*entries)

    def stage(self, change: Change, task: str, checkpoint: str) -> None:
        self.log.append(change)

    async def rewind(self, checkpoint: str) -> None:
        """A rehearsal always starts from nothing."""
