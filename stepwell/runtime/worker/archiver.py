"""The job of every worker that moves what has been idle to the archive."""

import asyncio
import time
from dataclasses import replace

import structlog

from stepwell.blobs.store import Blobs
from stepwell.core.errors import describe
from stepwell.runtime.archive.moving import move_due
from stepwell.runtime.backend import Backend, Tenant

log = structlog.get_logger()

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10
_SHORTEST_STAY_SECONDS, _LONGEST_STAY_SECONDS = 5, 30
_TENANTS_AT_ONCE = 4
_COMPLAINT_SECONDS = 60


class Archiver:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._after = backend, backend.settings.archive_after_seconds
        self._visiting: set[str] = set()
        self._quiet_until = 0.0

    async def run(self) -> None:
        pause = min(max(self._after / 4, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        async with asyncio.TaskGroup() as visits:
            while True:
                await asyncio.sleep(pause)
                names = [
                    it for it in await self._backend.fleet.tenants() if it not in self._visiting
                ]
                for at in range(0, len(names), _TENANTS_AT_ONCE):
                    some = names[at : at + _TENANTS_AT_ONCE]
                    # A tenant with much to move, or whose shard is down, holds up no other.
                    tasks = [visits.create_task(self._visit(name)) for name in some]
                    await asyncio.wait(tasks, timeout=pause)

    async def _visit(self, name: str) -> None:
        self._visiting.add(name)
        stay = min(max(self._after, _SHORTEST_STAY_SECONDS), _LONGEST_STAY_SECONDS)
        try:
            await move_due(Tenant(self._backend, name).partition, self._blobs, self._after, stay)
        except Exception as error:  # noqa: BLE001 - it stays in Redis, and is tried again
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + _COMPLAINT_SECONDS
                log.warning("archiving is put off", tenant=name, error=describe(error))
        finally:
            self._visiting.discard(name)

    def _blobs(self, namespace: str) -> Blobs:
        return replace(self._backend.blobs(namespace), patience=0)
