"""A thread's files in Redis, for the run that holds the thread."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stepwell.blobs.changes import Change, digests_of, listing_of
from stepwell.blobs.listing import apply, check_listing, digests_in
from stepwell.blobs.store import Blobs, has_store, in_thread
from stepwell.core.errors import FencedError, StepwellError
from stepwell.db.scripts import Name, script
from stepwell.graphs.host import Entry
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.outbox import Outbox
from stepwell.runtime.fence import Fence
from stepwell.runtime.files import log, namespaces, trimming
from stepwell.runtime.files.log import Log
from stepwell.runtime.worker.delivery.journal import RedisJournal
from stepwell.runtime.worker.delivery.lease import Lease


class RedisFiles:
    def __init__(
        self, lease: Lease, journal: RedisJournal, submitted: dict[str, Any] | None
    ) -> None:
        self.log: Sequence[Change] = ()
        self.has_store = has_store(lease.tenant.backend.settings)
        self.outbox = Outbox(lease.thread)
        self._lease, self._tenant, self._journal = lease, lease.tenant, journal
        self._submitted, self._has_log = submitted or {}, lease.may_have_files
        self._blobs: Blobs | None = None
        self._abandoned = threading.Event()

    async def fork(self, source: str, checkpoint: str) -> None:
        lease = self._lease
        self._has_log |= await namespaces.copy(
            self._tenant, source, lease.thread, lease.fence, checkpoint, self._abandoned
        )

    async def begin(self) -> None:
        """Add the files that the run was submitted with, and read the log if there is one."""
        found = await self._read() if self._has_log else None
        if found and found.is_to_move:
            with suppress(StepwellError):  # The next run tries again.
                await trimming.move(self._tenant, self._lease.thread, self._lease.fence)
        if upload := self._lease.record.upload:
            await self._add_submitted(upload)
            found = await self._read()
        if found:
            self.log = found.changes

    async def open(self) -> tuple[Sequence[Change], Blobs]:
        tenant, lease = self._tenant, self._lease
        if self._blobs is None:
            blobs = tenant.backend.blobs(
                await log.give_namespace(tenant, lease.thread, lease.fence)
            )
            self._blobs = self._blobs or replace(blobs, abandoned=self._abandoned)
        changes = (await self._read()).changes
        self._blobs.known.update(digests_of(changes))
        return changes, self._blobs

    async def record(self, change: Change, *entries: Entry) -> None:
        await self._journal.write(*entries, change=log.pack(self._tenant, change))

    def stage(self, change: Change, task: str, checkpoint: str) -> None:
        self.outbox.add(task, checkpoint, log.pack(self._tenant, change))

    async def rewind(self, checkpoint: str) -> None:
        await _rewind_files(self._tenant, self._lease.fence, checkpoint)

    def close(self) -> None:
        """Have no thread wait for the blob store any longer."""
        self._abandoned.set()

    async def _read(self) -> Log:
        if found := await log.read(self._tenant, self._lease.thread):
            return found
        raise FencedError("The run's thread was deleted.")

    async def _add_submitted(self, upload: str) -> None:
        tenant, files = self._tenant, log.nodes_in(self._submitted)
        changes, blobs = await self.open()
        listing = listing_of(changes)
        apply(listing, files)
        check_listing(listing, tenant.backend.settings)
        await in_thread(blobs.copy_from, upload, digests_in(files.values()))
        change = Change("put", files, run=self._lease.run)
        await _add_upload(tenant, self._lease.fence, log.pack(tenant, change))


@script
async def _add_upload(tenant: Tenant, fence: Fence, change: bytes) -> None: ...


@script
async def _rewind_files(tenant: Tenant, fence: Fence, checkpoint: Name) -> None:
    """Once for each run, since its steps may have stored changes before a crash."""
