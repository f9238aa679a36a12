"""Testing a skill with no services."""

from stepwell.core.traced import CallDict
from stepwell.testing.harness import SkillResult, run_skill

__all__ = ["CallDict", "SkillResult", "run_skill"]
