"""Publishing whatever skills a folder holds."""

import asyncio
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from stepwell.core.errors import SkillError
from stepwell.skills.library.store import Inspect, Library
from stepwell.skills.library.version import Signature, Status
from stepwell.skills.reading.finding import Found, find_skills
from stepwell.skills.reading.secrets import find_secrets


class Publication(BaseModel):
    """What became of one skill. One that was refused has an error, and no digest or status."""

    model_config = ConfigDict(frozen=True)

    name: str
    path: str
    digest: str | None = None
    status: Status | None = None
    changed: bool = False
    warnings: list[str] = []
    error: str | None = None


class PublishError(SkillError):
    """Some skills were refused. The others were published; `results` has them all."""

    def __init__(self, results: list[Publication]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        return "\n".join(result.error for result in self.results if result.error)


async def publish_all(
    library: Library, path: str | Path | None, inspect: Inspect, signature: Signature
) -> list[Publication]:
    async def publish(found: Found) -> Publication:
        subject = Publication(name=found.name, path=found.place, error=found.error)
        if found.skill is None:
            return subject
        warnings = list(found.skill.warnings)
        outcome: dict[str, object] = {"warnings": warnings}
        try:
            version, changed = await library.publish(found.skill, inspect, signature)
            outcome |= {"digest": version.digest, "status": version.status, "changed": changed}
            if changed:
                warnings += await asyncio.to_thread(find_secrets, found.skill.files)
        except SkillError as error:
            outcome["error"] = str(error)
        return subject.model_copy(update=outcome)

    results = [await publish(found) for found in await asyncio.to_thread(find_skills, path)]
    if any(result.error for result in results):
        raise PublishError(results)
    return results
