"""A collection as the running memory service ranks it, and how good a ranking is."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.config.settings import Settings
from stepwell.core.passages import Passage
from stepwell.improve.tuning.data.pairs import Pair, Pairs
from stepwell.improve.tuning.judging.verdict import Measure, Verdict
from stepwell.improve.tuning.progress import Progress, tracked
from stepwell.memory.connection import MemoryConnection
from stepwell.memory.index.points import Point
from stepwell.memory.knowledge import messages
from stepwell.memory.knowledge.ingestion.catalog import Catalog
from stepwell.memory.knowledge.service.retrieval import RERANKED

Ranking = Sequence[Passage]

_RANKS = 10
_DEFAULT_K = 5


@dataclass(frozen=True)
class Search:
    """A collection's search, which reads as a member of every group and logs no miss."""

    memory: MemoryConnection
    settings: Settings
    """With the service's reranker, which need not be the one that is set here."""
    address: messages.InCollection
    entries: list[messages.Entry]

    @classmethod
    async def of(cls, app: App, collection: str) -> Self:
        tenant = tenant_of(app)
        memory = tenant.backend.memory
        address = messages.InCollection.of(tenant=tenant.name, collection=collection)
        entries = [it for it in await Catalog(memory, address).entries() if it.ingested_at]
        served = {"reranker": await memory.request("/v1/knowledge/reranker")}
        return cls(memory, tenant.backend.settings.model_copy(update=served), address, entries)

    def query(self, text: str) -> messages.Query:
        groups = sorted({entry.readers[0] for entry in self.entries if entry.readers})
        return messages.Query.of(**dict(self.address), query=text, k=RERANKED, groups=groups)

    async def in_use(self, text: str) -> Ranking:
        return await self._ranked(self.query(text), reranked=True)

    async def candidates(self, text: str) -> Ranking:
        """What a reranker would be given."""
        return await self._ranked(self.query(text), reranked=False)

    async def points(self, kind: Literal["heads", "chunks"]) -> AsyncIterator[Point]:
        request = messages.PointsQuery(**dict(self.address), kind=kind)
        while True:
            page = messages.Points(**await self.memory.request("/v1/knowledge/points", request))
            for point in page.points:
                yield point
            if page.next is None:
                return
            request.start = page.next

    async def _ranked(self, query: messages.Query, *, reranked: bool) -> Ranking:
        request = messages.RankedQuery(**dict(query), reranked=reranked)
        return [Passage(**it) for it in await self.memory.request("/v1/knowledge/ranked", request)]


async def rankings(
    rank: Callable[[str], Awaitable[Ranking]], pairs: Sequence[Pair], phase: str, progress: Progress
) -> list[Ranking]:
    return [await rank(pair.query) for pair in tracked(pairs, phase, progress)]


def judge_rankings(pairs: Pairs, before: Sequence[Ranking], after: Sequence[Ranking]) -> Verdict:
    held_out = pairs.held_out
    measures = [
        Measure.of(name, list(map(score, before, held_out)), list(map(score, after, held_out)))
        for name, score in (("nDCG@10", ndcg), ("hit rate", hit))
    ]
    return Verdict(
        measures=measures,
        against="the retrieval in use",
        trained_on=len(pairs.training),
        held_out=len(held_out),
        notes=pairs.notes,
    )


def ndcg(ranking: Ranking, pair: Pair) -> float:
    """nDCG over documents, each at the place of its best passage."""
    gains = [1 / math.log2(rank + 2) for rank in range(_RANKS)]
    documents = dict.fromkeys(passage.source for passage in ranking)
    found = sum(gain for gain, it in zip(gains, documents, strict=False) if it in pair.sources)
    return found / sum(gains[: len(pair.sources)])


def hit(ranking: Ranking, pair: Pair) -> float:
    """Whether a step that asks for the default number of passages gets a right one."""
    return float(any(passage.source in pair.sources for passage in ranking[:_DEFAULT_K]))
