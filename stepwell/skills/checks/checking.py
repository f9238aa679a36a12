"""`skills check`: what publishing would refuse, and hints. It needs no service and no model."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from stepwell.core.errors import SkillError
from stepwell.skills.checks.hints import hints
from stepwell.skills.checks.overlaps import overlaps
from stepwell.skills.library.store import Inspect
from stepwell.skills.reading.finding import Found, find_skills


class Report(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    path: str
    ok: bool
    error: str | None
    warnings: list[str]


async def check_skills(path: str | Path | None, inspect: Inspect | None) -> list[Report]:
    """Without `inspect` no skill's code is run, so one that fails to import goes unseen."""
    found = find_skills(path)
    rivals = overlaps([one.skill for one in found if one.skill])
    reports = []
    for one in found:
        error = await _refusal(one, inspect)
        warnings = []
        if one.skill:
            warnings = [*one.skill.warnings, *hints(one.skill)]
            warnings += [rivals[one.name]] if one.name in rivals else []
        reports.append(
            Report(name=one.name, path=one.place, ok=not error, error=error, warnings=warnings)
        )
    return reports


async def _refusal(found: Found, inspect: Inspect | None) -> str | None:
    if found.skill and (found.skill.has_code or found.skill.manifest.tools) and inspect:
        try:
            await inspect(found.skill)
        except SkillError as error:
            return str(error)
    return found.error
