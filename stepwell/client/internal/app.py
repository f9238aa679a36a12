"""The client as a command holds it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stepwell.client.app import App
from stepwell.client.internal.keys import ApiKeys
from stepwell.client.internal.runs import InternalRuns
from stepwell.config.settings import Settings
from stepwell.runtime.backend import Tenant, open_backend


class InternalApp(App):
    """An `App` that also reaches what all tenants share: the library, the workers and the keys."""

    runs: InternalRuns

    def __init__(self, tenant: Tenant) -> None:
        super().__init__(tenant)
        backend = tenant.backend
        self.tenant, self.settings = tenant.name, backend.settings
        self.library, self.fleet, self.keys = backend.library, backend.fleet, ApiKeys(backend)
        self.runs = InternalRuns(tenant)

    async def check_redis(self) -> None:
        """Raise unless Redis answers, and is set up to keep new work."""
        await self._backend.database.execute("PING")
        await self._backend.database.check(for_new_work=True)


@asynccontextmanager
async def connect_internal(settings: Settings) -> AsyncIterator[InternalApp]:
    async with open_backend(settings) as backend:
        yield InternalApp(Tenant(backend, settings.tenant))
