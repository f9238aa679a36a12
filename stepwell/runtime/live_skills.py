"""The library as an agent sees it, and the built-in skill that activates the others."""

import asyncio
from pathlib import Path

from stepwell.core.errors import ConflictError, NotFoundError
from stepwell.memory.connection import MemoryConnection
from stepwell.skills.library.store import Library
from stepwell.skills.library.version import Inspection, Signature, SkillVersion
from stepwell.skills.reading.folder import SkillFolder, read_skill
from stepwell.skills.reading.names import ASSISTANT

_FOLDER = Path(__file__).parents[1] / "graphs/agent/assistant"


class LiveSkills:
    def __init__(self, library: Library, memory: MemoryConnection, threshold: float) -> None:
        from stepwell.skills.routing.router import Router

        self._library, self._router = library, Router(library, memory, threshold)

    async def fitting(self, request: str) -> dict[str, float]:
        route = await self._router.route(request)
        scores = route.scores.items()
        return {name: score for name, score in scores if score and score >= route.threshold}

    async def live(self, name: str) -> SkillVersion | None:
        try:
            return await self._library.resolve(name)
        except (ConflictError, NotFoundError):
            return None


async def provide_assistant(library: Library) -> None:
    """Publish it when first asked for, unless the deployment has one. Review applies to it too."""
    try:
        await library.find(ASSISTANT)
    except NotFoundError:
        await library.publish(read_skill(_FOLDER), _inspect, Signature(by="stepwell"))


async def _inspect(skill: SkillFolder) -> Inspection:
    def inspect() -> Inspection:
        from stepwell.graphs.engine.inspection import inspect_skill

        return inspect_skill(skill)

    return await asyncio.to_thread(inspect)
