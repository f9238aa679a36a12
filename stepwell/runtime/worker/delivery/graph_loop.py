"""Where graphs run: an event loop of their own, so that a step which blocks it costs no lease."""

import asyncio
import contextvars
import pkgutil
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import structlog
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell.config import limits
from stepwell.core.auth_user import AuthUser
from stepwell.core.errors import SkillError
from stepwell.core.inside import hosting
from stepwell.core.loops import LoopThread, run_on
from stepwell.graphs.loading.importing import blaming
from stepwell.graphs.loading.loopback import reaching
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.runs.program import Program, load_program
from stepwell.runtime.runs.unloading import IDLE_SECONDS, note_use
from stepwell.skills.reading.folder import SkillFolder

log = structlog.get_logger()

_CLOSE_SECONDS = 5
_API = "stepwell.server.app:api_for_worker"
"""By name, since the server lies above the runtime, and most workers never need it."""


class Folders(Protocol):
    async def folder(self, digest: str) -> SkillFolder: ...


@dataclass
class _Loaded:
    program: asyncio.Future[Program] = field(default_factory=asyncio.Future)
    retired: asyncio.Event = field(default_factory=asyncio.Event)
    runs: int = 0
    expires: bool = True
    expiry: asyncio.TimerHandle | None = None
    keeper: asyncio.Task[None] | None = None


class GraphLoop:
    """The loop and its loaded versions. A `lifespan` opens at first use, and closes when idle."""

    def __init__(self, backend: Backend, library: Folders | None = None) -> None:
        self._library = library or backend.library
        self._tenant = Tenant(backend, backend.settings.tenant)
        self._api: Callable[..., ASGIApp] | None = None
        self.guests: list[asyncio.Task[None]] = []
        """Others who use the loop, and are waited for before it closes."""
        self._thread = LoopThread("graphs")
        self.loop = self._thread.loop
        self.loop.set_default_executor(ThreadPoolExecutor(limits.THREADS, "step"))
        self._loaded: dict[str, _Loaded] = {}
        self._keepers: set[asyncio.Task[None]] = set()
        self._connections = AsyncExitStack()
        self._connections.enter_context(hosting())
        connecting = self._connections.enter_async_context(backend.database.connected_here())
        asyncio.run_coroutine_threadsafe(connecting, self.loop)

    @asynccontextmanager
    async def program(self, digest: str) -> AsyncIterator[Program]:
        """Use it on `loop`."""
        loaded = self._loaded.get(digest) or self._load(digest)
        loaded.runs += 1
        if loaded.expiry:
            loaded.expiry.cancel()
        try:
            yield await asyncio.shield(loaded.program)
        finally:
            loaded.runs -= 1
            if loaded.runs == 0 and loaded.expires:
                note_use(digest)
                loaded.expiry = self.loop.call_later(IDLE_SECONDS, self._retire, digest, loaded)

    async def let_go(self, digests: list[str]) -> list[str]:
        """Close the lifespans of those versions that no run is using, and give these."""

        async def close() -> list[str]:
            idle = [it for it in digests if not (it in self._loaded and self._loaded[it].runs)]
            closing = [(it, self._loaded[it]) for it in idle if it in self._loaded]
            for digest, loaded in closing:
                self._retire(digest, loaded)
            if keepers := [loaded.keeper for _, loaded in closing if loaded.keeper]:
                await asyncio.wait(keepers, timeout=_CLOSE_SECONDS)
            return idle

        return await run_on(self.loop, close())

    def acting_for(
        self,
        tenant: Tenant,
        user: str | None = None,
        groups: tuple[str, ...] = (),
        asker: AuthUser | None = None,
    ) -> AbstractContextManager[None]:
        """Within, a project's `get_client()` without a URL reaches the API as this user."""

        async def api(scope: Scope, receive: Receive, send: Send) -> None:
            if self._api is None:
                made = await asyncio.to_thread(lambda: pkgutil.resolve_name(_API)(self._tenant))
                self._api = self._api or made
            await self._api(tenant, user, groups, asker)(scope, receive, send)

        return reaching(api)

    async def aclose(self) -> None:
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await run_on(self.loop, self._retire_all())
                if self.guests:
                    await asyncio.wait(self.guests)
        except TimeoutError:
            log.warning("gave up waiting for a step or a lifespan to end")
        self._thread.close(patience=0.2)

    def _load(self, digest: str) -> _Loaded:
        loaded = self._loaded[digest] = _Loaded()
        # One task enters and leaves the lifespan, as cancel scopes demand, and it is no run's.
        keeper = asyncio.create_task(self._keep(digest, loaded), context=contextvars.Context())
        loaded.keeper = keeper
        self._keepers.add(keeper)
        keeper.add_done_callback(self._keepers.discard)
        return loaded

    async def _keep(self, digest: str, loaded: _Loaded) -> None:
        try:
            program = await asyncio.to_thread(load_program, await self._library.folder(digest))
            skill = program.skill
            loaded.expires = skill.folder.pinned  # Many an app's lifespan cannot be opened twice.
            with blaming(skill.folder.name, skill.root, "failed in its lifespan"):
                async with AsyncExitStack() as stack:
                    if skill.folder.project:
                        stack.enter_context(self.acting_for(self._tenant))
                    if skill.lifespan:
                        await stack.enter_async_context(skill.lifespan())
                    loaded.program.set_result(program)
                    await loaded.retired.wait()
        except Exception as error:  # noqa: BLE001 - the runs that wait for it get it
            if not loaded.program.done():
                loaded.program.set_exception(error)
            else:
                log.warning("lifespan failed", error=str(error))
        finally:
            if not loaded.program.done():
                loaded.program.set_exception(SkillError("The skill's lifespan was cancelled."))
            self._retire(digest, loaded)

    def _retire(self, digest: str, loaded: _Loaded) -> None:
        if self._loaded.get(digest) is loaded:
            del self._loaded[digest]
        if loaded.expiry:
            loaded.expiry.cancel()
        loaded.retired.set()

    async def _retire_all(self) -> None:
        for digest, loaded in list(self._loaded.items()):
            self._retire(digest, loaded)
        await asyncio.gather(*self._keepers)
        await self._connections.aclose()
