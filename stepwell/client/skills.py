"""`app.skills`: publishing, governing and routing."""

import asyncio
import getpass
from pathlib import Path

from stepwell.config.settings import Settings
from stepwell.core.database import Database
from stepwell.memory.connection import MemoryConnection
from stepwell.skills.folder import SkillFolder
from stepwell.skills.library import Library
from stepwell.skills.publishing import Publication, publish_all
from stepwell.skills.version import Inspection


class Skills:
    def __init__(
        self, settings: Settings, database: Database, memory_connection: MemoryConnection
    ) -> None:
        self._settings = settings
        self._library = Library(database, settings.prefix)

    async def publish(
        self, path: str | Path, *, note: str | None = None, author: str | None = None
    ) -> list[Publication]:
        """Publish one skill, a folder of skills or a `langgraph.json` project."""
        if self._settings.require_review:
            await self._library.review(True)
        by = author or getpass.getuser()
        return await publish_all(self._library, path, _inspect, by=by, note=note)


async def _inspect(skill: SkillFolder) -> Inspection:
    def inspect() -> Inspection:
        from stepwell.graphs.inspection import inspect_skill

        return inspect_skill(skill)

    return await asyncio.to_thread(inspect)
