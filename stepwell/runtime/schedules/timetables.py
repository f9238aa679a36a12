"""When a schedule fires."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from stepwell.core.arguments import checked_name
from stepwell.core.errors import InvalidInputError
from stepwell.runtime.records import moment


@dataclass(frozen=True)
class Timetable:
    """Times are milliseconds of Redis's clock."""

    cron: str
    timezone: str = "UTC"
    end: int | None = None
    enabled: bool = True

    def check(self, now: int) -> None:
        checked_name(self.cron, "cron")
        if self._next_match(now) is None:
            raise InvalidInputError(
                f"The cron expression {self.cron!r} never fires.", "Correct its days."
            )

    def next_after(self, time: int) -> int | None:
        match = self._next_match(time) if self.enabled else None
        return match if match and (self.end is None or match <= self.end) else None

    def _next_match(self, after: int) -> int | None:
        try:
            zone = ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise InvalidInputError(
                f"There is no time zone {self.timezone!r:.80}.",
                "Give an IANA name, such as 'Europe/Berlin'.",
            ) from None
        try:
            times = CronSim(self.cron, moment(after).astimezone(zone))
        except CronSimError as error:
            raise InvalidInputError(
                f"{self.cron!r} is not a cron expression: {str(error).lower()}.",
                "Give minute, hour, day of the month, month and day of the week, as in '0 9 * * "
                "mon-fri'.",
            ) from None
        # In the hour that repeats in autumn, the next match on the clock can lie in the past.
        return next((at for time in times if (at := int(time.timestamp() * 1000)) > after), None)
