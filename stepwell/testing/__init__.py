"""Testing a skill with no services."""

from stepwell.testing.harness import run_skill
from stepwell.testing.rehearsal import SkillResult

__all__ = ["SkillResult", "run_skill"]
