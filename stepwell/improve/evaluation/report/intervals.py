"""95% confidence intervals that stay honest for a handful of cases."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

Interval = tuple[float, float]

_LEVEL = 0.95
_Z = NormalDist().inv_cdf((1 + _LEVEL) / 2)


def wilson(hits: int, total: int) -> Interval:
    """Wilson's interval for a share. Unlike the normal one, it has a width at 0 and 100%."""
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return 0.0 if hits == 0 else centre - half, 1.0 if hits == total else centre + half


def around_mean(values: Sequence[float]) -> Interval | None:
    """Student's interval, for amounts that cannot be negative. One value has none."""
    if len(values) < 2:
        return None
    mean, half = fmean(values), _t(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return max(mean - half, 0.0), mean + half


def paired_difference(before: Sequence[bool], after: Sequence[bool]) -> Interval:
    """Newcombe's interval for the change in a share, measured twice on the same cases."""
    total, pairs = len(before), Counter(zip(before, after, strict=True))
    old, new = sum(before), sum(after)
    agreement: float = (
        pairs[True, True] * pairs[False, False] - pairs[True, False] * pairs[False, True]
    )
    if agreement > 0:
        agreement = max(agreement - total / 2, 0)
    spread = math.sqrt(old * (total - old) * new * (total - new))
    correlation = agreement / spread if spread else 0

    def joined(one: float, other: float) -> float:
        return math.sqrt(max(one**2 - 2 * correlation * one * other + other**2, 0))

    (old_low, old_high), (new_low, new_high) = wilson(old, total), wilson(new, total)
    change = (new - old) / total
    return (
        change - joined(new / total - new_low, old_high - old / total),
        change + joined(new_high - new / total, old / total - old_low),
    )


def mcnemar(lost: int, gained: int) -> float:
    """The exact chance of so lopsided a change, were each changed case a coin's toss."""
    changed = lost + gained
    tail = sum(math.comb(changed, n) for n in range(min(lost, gained) + 1))
    return min(2 * tail / (1 << changed), 1.0)


def _t(freedom: int) -> float:
    """Student's t, by bisection on the angle, which spares a dependency on SciPy."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < _LEVEL else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """The chance that |t| is below sqrt(freedom) * tan(angle): a finite series in cos(angle)."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series
