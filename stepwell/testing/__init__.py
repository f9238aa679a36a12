"""Testing a skill with no services."""

from stepwell.testing.harness import SkillResult, run_skill

__all__ = ["SkillResult", "run_skill"]
