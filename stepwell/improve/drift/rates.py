"""Changes in how often something happens at a step: failures, errors, fixes and paths."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepwell.improve.drift.findings import Finding, Kind, Rate
from stepwell.improve.drift.rises import Flags, Rise, find_rises
from stepwell.runtime.runs.drift_samples import EndedRun

# Failures get most of the false alarms that are allowed, since their rise must be caught soonest.
_LEVELS: dict[Kind, float] = {"failures": 6e-4, "new_error": 3e-5, "fixes": 2e-5, "path": 1e-5}
_FAILURE_FOCUS = 3


class Signal(NamedTuple):
    step: str
    claim: str
    """What a rise means, as the start of a sentence."""
    hits: Flags
    watched: Flags
    is_inverse: bool = False
    """Its hits are the runs in which the thing did not happen."""


@dataclass
class _Family:
    kind: Kind
    signals: list[Signal]

    def __post_init__(self) -> None:
        self._watched = np.array([signal.watched for signal in self.signals])
        self._hits = np.array([signal.hits & signal.watched for signal in self.signals])

    def rises(self, upto: int | None) -> list[Rise]:
        return find_rises(
            self._hits[:, :upto],
            self._watched[:, :upto],
            _LEVELS[self.kind],
            focus=_FAILURE_FOCUS if self.kind == "failures" else 0,
            from_zero=self.kind == "new_error",
        )


class Rates:
    def __init__(self, runs: Sequence[EndedRun]) -> None:
        self._runs = runs
        self._failed = np.array([run.failed for run in runs], dtype=bool)
        by_kind: dict[Kind, list[Signal]] = {kind: [] for kind in _LEVELS}
        for step in dict.fromkeys(step for run in runs for step in (*run.steps, run.last_step)):
            for kind, signal in self._signals(step):
                if 0 < (signal.hits & signal.watched).sum() < signal.watched.sum():
                    by_kind[kind].append(signal)
        self._families = [_Family(kind, signals) for kind, signals in by_kind.items() if signals]

    def findings(self, upto: int | None = None) -> list[Finding]:
        """As they stood after the first `upto` runs."""
        found: list[Finding] = []
        for family in self._families:
            # Failures on one branch leave the successes to the others, which have not changed.
            if family.kind != "path" or not any(each.kind == "failures" for each in found):
                found += (self._finding(family, rise, upto) for rise in family.rises(upto))
        return found

    def _signals(self, step: str) -> Iterator[tuple[Kind, Signal]]:
        runs, failed = self._runs, self._failed
        ran = np.array([step in run.steps for run in runs])
        ended = np.array([step == run.last_step for run in runs])
        errors = [run.details(step, "errors") for run in runs]
        # A run can fail before its first step, and any run could have.
        reached = ran | ended if ran.any() else np.ones_like(ran)
        yield "failures", Signal(step, "Runs fail here more often", failed & ended, reached)

        for error in sorted(set().union(*errors)):
            met = np.array([error in each for each in errors])
            yield "new_error", Signal(step, f"{error} is new", met, reached)

        erred, claim = np.array(list(map(bool, errors))), "Runs recover from an error here"
        yield "fixes", Signal(step, f"{claim} more often", erred, ran & ~failed)
        yield "fixes", Signal(step, f"{claim} less often", ~erred, ran & ~failed, is_inverse=True)

        yield "path", Signal(step, "Successful runs take this step more often", ran, ~failed)
        yield "path", Signal(step, "Successful runs end here more often", ended, ~failed)

    def _finding(self, family: _Family, rise: Rise, upto: int | None) -> Finding:
        signal = family.signals[rise.signal]
        earlier, recent = (
            Rate(count=runs - hits if signal.is_inverse else hits, of=runs)
            for hits, runs in (rise[2:4], rise[4:6])
        )
        evidence = f"{signal.claim}: {recent} recent runs, against {earlier} before."
        if family.kind in ("failures", "fixes") and not signal.is_inverse:
            columns = rise.start + np.flatnonzero((signal.hits & signal.watched)[rise.start : upto])
            met = Counter(
                e for at in columns for e in self._runs[int(at)].details(signal.step, "errors")
            )
            evidence += "".join(f" Most often {error}." for error, _ in met.most_common(1))
        return Finding(
            step=signal.step,
            kind=family.kind,
            evidence=evidence,
            since=self._runs[rise.start].at,
            earlier=earlier,
            recent=recent,
        )
