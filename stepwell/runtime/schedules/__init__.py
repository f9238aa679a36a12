"""Submitting runs on a timetable."""
