"""Comparing what was trained with what is in use, on the same held-out cases."""

from collections.abc import Sequence
from statistics import fmean
from typing import Self

import numpy as np
from pydantic import BaseModel, computed_field

_RESAMPLES = 2000
_ROUNDING = 1e-9


class Estimate(BaseModel):
    """A mean, with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float], kinds: Sequence[bool] | None = None) -> Self:
        """The estimate for a sample. With `kinds`, each kind counts the same however rare it is."""
        sample, draw = np.asarray(values, dtype=float), np.random.default_rng(0)
        parts = [sample[np.equal(kinds, it)] for it in sorted(set(kinds))] if kinds else [sample]
        means = [
            fmean(draw.choice(part, len(part)).mean() for part in parts) for _ in range(_RESAMPLES)
        ]
        low, high = np.percentile(means, [2.5, 97.5])
        return cls(mean=fmean(part.mean() for part in parts), low=low, high=high)


class Measure(BaseModel):
    name: str
    cases: int
    before: Estimate
    after: Estimate
    change: Estimate
    """Case by case, which gives a far narrower interval than the two above suggest."""
    higher_is_better: bool

    @classmethod
    def of(
        cls,
        name: str,
        before: Sequence[float],
        after: Sequence[float],
        *,
        kinds: Sequence[bool] | None = None,
        higher_is_better: bool = True,
    ) -> Self:
        changes = [new - old for old, new in zip(before, after, strict=True)]
        return cls(
            name=name,
            cases=len(changes),
            before=Estimate.of(before, kinds),
            after=Estimate.of(after, kinds),
            change=Estimate.of(changes, kinds),
            higher_is_better=higher_is_better,
        )

    @property
    def has_improved(self) -> bool:
        return self.change.mean * (1 if self.higher_is_better else -1) > _ROUNDING

    @property
    def may_be_chance(self) -> bool:
        return self.change.low <= 0 <= self.change.high


class Verdict(BaseModel):
    against: str
    """What was in use, and gave the scores before."""
    trained_on: int
    held_out: int
    measures: list[Measure]
    """The first decides."""
    notes: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def adopted(self) -> bool:
        return self.measures[0].has_improved
