"""Lengths of time, as callers give them."""

from datetime import timedelta

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError

Duration = timedelta | float


def seconds(duration: Duration, what: str) -> float:
    """A duration in seconds. A time that has already passed counts as none."""
    length = duration.total_seconds() if isinstance(duration, timedelta) else duration
    is_number = isinstance(length, int | float) and not isinstance(length, bool)
    if not (is_number and length <= limits.PAUSE_SECONDS):
        raise InvalidInputError(
            f"{what} is {duration!r:.80}.",
            "Give a timedelta or a number of seconds, up to 100 years.",
        )
    return max(length, 0)
