"""The order of passages: meaning and words together, then likeness to the best few."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from stepwell.memory.index.points import Scores

Ranking = dict[str, float]
"""Scores from 0 to 1 by id, best first."""

_EXAMPLES = 4
# Among few candidates, the best few are no sample of what is relevant.
_MIN_CANDIDATES = 20
_MIN_COSINE_SPREAD = 0.2


def fuse(scores: Mapping[str, Scores], query_words: int) -> Ranking:
    """The mean of both scores, each scaled to its range among the candidates.

    The ranges have floors, or one chance word in common would count as a perfect match.
    """
    meaning = _scaled({id: each.cosine for id, each in scores.items()}, _MIN_COSINE_SPREAD)
    words = _scaled({id: each.bm25 for id, each in scores.items()}, query_words)
    return best_first({id: (meaning[id] + words[id]) / 2 for id in scores})


async def refine(
    ranking: Ranking, compare: Callable[[str], Awaitable[Mapping[str, Scores]]]
) -> Ranking:
    """Pseudo-relevance feedback: what resembles the best passages rises, in any wording."""
    if len(ranking) < _MIN_CANDIDATES:
        return ranking
    examples = list(ranking)[:_EXAMPLES]
    likeness = dict.fromkeys(ranking, 0.0)
    comparisons = await asyncio.gather(*map(compare, examples))
    for example, scores in zip(examples, comparisons, strict=True):
        others = fuse({id: each for id, each in scores.items() if id != example}, 1)
        for id, score in (others | {example: 1.0}).items():
            likeness[id] += ranking[example] ** 2 * score
    # The best match stays first: feedback finds more, but is a worse judge than the query.
    likeness = _scaled(likeness, 1e-9) | {examples[0]: 1.0}
    return best_first({id: (score + likeness[id]) / 2 for id, score in ranking.items()})


def best_first(scores: Mapping[str, float]) -> Ranking:
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def _scaled(values: Mapping[str, float], least_spread: float) -> dict[str, float]:
    low = min(values.values(), default=0) if len(values) > 1 else 0
    spread = max(max(values.values(), default=0) - low, least_spread)
    return {id: max(0, value - low) / spread for id, value in values.items()}
