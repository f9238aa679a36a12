"""A server and a worker in one process, which follow the skills on disk."""

import asyncio
import signal
from contextlib import aclosing, suppress

from stepwell.cli.republishing import Republisher
from stepwell.cli.shared import out
from stepwell.cli.worker import CONCURRENCY
from stepwell.core.errors import SkillError
from stepwell.graphs.loading import load
from stepwell.runtime.backend import Tenant
from stepwell.runtime.worker.worker import Worker
from stepwell.server.serving import Server
from stepwell.skills.finding import local_skills
from stepwell.skills.publishing import Publication
from stepwell.skills.version import SkillVersion
from stepwell.skills.watching import changes


class DevSession:
    def __init__(self, tenant: Tenant, server: Server) -> None:
        self._backend, self._server = tenant.backend, server
        self._republisher = Republisher(tenant)
        self._worker: Worker | None = None
        self._queues: set[str] = set()
        self._serving: list[asyncio.Task[None]] = []
        self._interrupted = asyncio.Event()

    async def run(self) -> bool:
        """Gives whether a new process should take over from this one."""
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, self._interrupt)
        following = asyncio.create_task(self._follow())
        interrupted = asyncio.create_task(self._interrupted.wait())
        await asyncio.wait([following, interrupted], return_when=asyncio.FIRST_COMPLETED)
        following.cancel()
        interrupted.cancel()
        self._wind_down()
        await asyncio.gather(*self._serving)
        with suppress(asyncio.CancelledError):
            await following
        return not self._interrupted.is_set()

    async def _follow(self) -> None:
        """Returns once this process can no longer serve what is published."""
        settings = self._backend.settings
        if settings.redis_url:
            await self._start(
                "STEPWELL_REDIS_URL is set, so only `stepwell skills publish` publishes."
            )
            await asyncio.Future()
        async with aclosing(changes(settings.home)) as saves:
            await anext(saves)
            await self._republisher.show(await self._republisher.publish())
            await self._start(
                "A skill is published whenever you save it."
                if local_skills().is_dir()
                else "There is no ./skills yet. What you save there is published."
            )
            async for _ in saves:
                results = await self._republisher.publish()
                if reason := await self._why_outdated(results):
                    self._wind_down()  # First, so that no run that follows the news starts here.
                await self._republisher.show(results)
                if reason:
                    out.print(f"Restarting, {reason}.")
                    return

    async def _start(self, note: str) -> None:
        backend, live = self._backend, await self._live()
        if backend.settings.require_review:
            await backend.library.review(True)
        for version in (each for each in live if not each.pinned):
            # Now, while the files are known to be good: the library holds no copy of them.
            with suppress(SkillError):
                await asyncio.to_thread(load, await backend.library.folder(version.digest))
        self._queues = {"default", *(version.manifest.queue for version in live)}
        self._worker = Worker(backend, sorted(self._queues), CONCURRENCY)
        backend.wait_out_outages()
        self._serving = [asyncio.create_task(job.run()) for job in (self._worker, self._server)]
        out.print(f"API      {self._server.url}\nConsole  {self._server.url}/console")
        out.print(f"{note} Ctrl-C stops.", style="dim", soft_wrap=True)

    async def _why_outdated(self, results: list[Publication]) -> str | None:
        changed = {result.digest for result in results if result.changed}
        for version in await self._live():
            if version.digest in changed and not version.pinned:
                return "since a project's modules are imported only once"
            if version.manifest.queue not in self._queues:
                return f"to serve the queue {version.manifest.queue}"
        return None

    async def _live(self) -> list[SkillVersion]:
        _, versions = await self._backend.library.catalogue()
        return [version for version in versions or () if version.status == "live"]

    def _wind_down(self) -> None:
        self._server.stop()
        if self._worker and not self._worker.is_draining:
            self._worker.drain()

    def _interrupt(self) -> None:
        if self._worker and self._worker.runs and not self._worker.is_draining:
            out.print("Stopping once the running steps end. Ctrl-C again stops them now.")
        if self._worker:
            self._worker.drain()
        self._interrupted.set()
