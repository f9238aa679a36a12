"""The commands for runs and schedules."""
