"""How a canary and the live version compare, over the runs of all tenants."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from stepwell.db.database import Partition
from stepwell.runtime.backend import Backend
from stepwell.runtime.records import Record
from stepwell.skills.library.version import Canary, SkillVersion


class CanarySide(Record):
    """How one version has done on the threads that began during a canary."""

    digest: str
    """The version."""
    runs: int = 0
    """How many runs succeeded or failed. Failures in a row on one thread count as one."""
    failed: int = 0
    """How many of those failed."""
    rated: int = 0
    """How many threads have a score. Of each, the score that was given last counts."""
    negative: int = 0
    """How many of those scores are below 0.5."""
    cost: float | None = None
    """The mean cost of a run."""
    seconds: float | None = None
    """The mean time that a run spent on workers."""


class CanaryReport(Record):
    """A skill's canary beside its live version."""

    skill: str
    """The skill's name."""
    percent: float
    """The canary's share of new threads."""
    since: datetime
    """When it began."""
    canary: CanarySide
    """The canary's figures."""
    live: CanarySide
    """The live version's figures."""


async def compare(backend: Backend, live: SkillVersion, canary: Canary) -> CanaryReport:
    async def read(tenant: Partition) -> dict[bytes, bytes]:
        return dict(await backend.database.execute("HGETALL", tenant.keys.key("canary", live.name)))

    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for totals in await backend.fleet.read_each_tenant(read):
        if totals.pop(b"started", None) == canary.started.encode():
            for field, amount in totals.items():
                side, what = field.decode().split()
                sums[side][what] += float(amount)
    return CanaryReport(
        skill=live.name,
        percent=canary.percent,
        since=canary.since,
        canary=_side(canary.digest, sums["canary"]),
        live=_side(live.digest, sums["live"]),
    )


def _side(digest: str, sums: dict[str, float]) -> CanarySide:
    figures: dict[str, Any] = dict(sums)
    for what in sums.keys() & {"cost", "seconds"}:
        figures[what] /= sums["runs"]
    return CanarySide(digest=digest, **figures)


def canary_rows(report: CanaryReport) -> list[list[str]]:
    """The figures as a table for people: a label, the canary's, and the live version's."""
    labels = ("Failed runs", "Negative feedback", "Cost of a run", "Time of a run")
    return list(map(list, zip(labels, _cells(report.canary), _cells(report.live), strict=True)))


def _cells(side: CanarySide) -> list[str]:
    return [
        rate(side.failed, side.runs),
        rate(side.negative, side.rated),
        "-" if side.cost is None else f"{side.cost:,.4f}",
        "-" if side.seconds is None else f"{side.seconds:,.2f} s",
    ]


def rate(count: int, of: int) -> str:
    return f"{count:,} of {of:,} ({count / of:.0%})" if of else "-"
