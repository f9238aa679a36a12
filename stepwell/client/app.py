"""`connect()`: the way in for programs, and for the CLI."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from stepwell.config.settings import Settings
from stepwell.core.database import Database
from stepwell.core.local import redis_service
from stepwell.core.settings import load_settings
from stepwell.memory.connection import MemoryConnection


class App:
    def __init__(self, settings: Settings, database: Database, service: MemoryConnection) -> None:
        self._settings, self._database, self._service = settings, database, service

    @property
    def memory(self) -> Any:
        from stepwell.memory.facts.client import MemoryClient

        return MemoryClient(self._service, self._settings.tenant)

    @property
    def knowledge(self) -> Any:
        from stepwell.memory.knowledge.client import KnowledgeClient

        return KnowledgeClient(self._service, self._settings.tenant)

    @property
    def skills(self) -> Any:
        from stepwell.client.skills import Skills

        return Skills(self._settings, self._database, self._service)


@asynccontextmanager
async def connect(**settings: Any) -> AsyncIterator[App]:
    loaded = load_settings(**settings)
    async with AsyncExitStack() as stack:
        url = loaded.redis_url
        if url is None:
            local = redis_service(loaded)
            url = f"unix://{await asyncio.to_thread(local.attach)}"
            stack.callback(local.detach)
        database = Database(url, patience=loaded.outage_seconds)
        stack.push_async_callback(database.aclose)
        service = MemoryConnection(loaded, patience=loaded.outage_seconds)
        stack.push_async_callback(service.aclose)
        yield App(loaded, database, service)
