"""Testing a skill with no services."""

from stepwell.core.traced import CallDict
from stepwell.testing.harness import run_skill
from stepwell.testing.rehearsal import SkillResult

__all__ = ["CallDict", "SkillResult", "run_skill"]
