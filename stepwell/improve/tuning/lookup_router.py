"""`stepwell tune router --collection`: which queries need no lookup."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.core.text import clean_text
from stepwell.improve.tuning.data.examples import split
from stepwell.improve.tuning.data.pairs import MORE_PAIRS, Pair, gather_pairs
from stepwell.improve.tuning.judging.search import Search, hit, rankings
from stepwell.improve.tuning.judging.verdict import Measure, Verdict
from stepwell.improve.tuning.progress import Progress, tracked
from stepwell.improve.tuning.training.logistic import best_cut, fit, folds
from stepwell.memory.knowledge.messages import InCollection, KeepRouter, LookupRouter
from stepwell.memory.knowledge.service import lookups
from stepwell.skills.routing.scoring import probabilities, unit

_MORE_NEEDLESS = 'Give them with --data, in lines like {"query": "thanks!", "sources": []}'


async def tune(
    app: App, collection: str, files: Sequence[Path], lost_hit_cost: int, progress: Progress
) -> Verdict:
    pairs, notes = await gather_pairs(app, collection, files)
    needing, needing_held = split(
        (pair for pair in pairs if pair.sources),
        lambda pair: pair.query,
        what="queries that need a lookup",
        remedy=" ".join([*notes, MORE_PAIRS]),
    )
    needless, needless_held = split(
        (pair for pair in pairs if not pair.sources),
        lambda pair: pair.query,
        what="queries that need no lookup",
        remedy=_MORE_NEEDLESS,
    )
    search, held_out = await Search.of(app, collection), needing_held + needless_held
    router = await _train(search, needing + needless, lost_hit_cost, progress)
    before, after = [], []
    for pair in tracked(held_out, "Scoring both routers", progress):
        skip = await search.memory.request("/v1/knowledge/skip", search.query(pair.query))
        before.append(skip is not None)
        after.append(lookups.need(router, await _vector(search, pair)) < router.threshold)
    found = await rankings(search.in_use, needing_held, "Counting hits", progress)
    hits = list(map(hit, found, needing_held))
    verdict = Verdict(
        measures=_measures(hits, before, after, lost_hit_cost),
        against="the lookups made at present",
        trained_on=len(needing + needless),
        held_out=len(held_out),
        notes=notes,
    )
    if verdict.adopted:
        request = KeepRouter(**dict(search.address), router=router)
        await search.memory.request("/v1/knowledge/router", request)
    return verdict


async def reset(app: App, collection: str) -> None:
    tenant = tenant_of(app)
    address = InCollection.of(tenant=tenant.name, collection=collection)
    request = KeepRouter(**dict(address), router=None)
    await tenant.backend.memory.request("/v1/knowledge/router", request)


async def _vector(search: Search, pair: Pair) -> list[float]:
    vector: list[float] = await search.memory.request(
        "/v1/embed-query", {"text": clean_text(pair.query)}
    )
    return vector


async def _train(
    search: Search, pairs: Sequence[Pair], lost_hit_cost: int, progress: Progress
) -> LookupRouter:
    embedder = await search.memory.embedder()
    embedded = [await _vector(search, pair) for pair in tracked(pairs, "Embedding", progress)]
    vectors = unit(np.array(embedded, np.float32))
    labels = np.array([bool(pair.sources) for pair in pairs], np.intp)
    unseen = np.zeros(len(pairs), np.float32)
    for left_out in tracked(list(folds(len(pairs))), "Training", progress):
        weights = fit(vectors[~left_out], labels[~left_out], 2)
        unseen[left_out] = probabilities(weights, vectors[left_out])[:, 1]
    skips, looks = fit(vectors, labels, 2)
    *slopes, bias = (looks - skips).tolist()
    threshold = best_cut(unseen, np.where(labels, lost_hit_cost, -1.0))
    return LookupRouter(embedder=embedder, weights=slopes, bias=bias, threshold=threshold)


def _measures(
    hits: list[float], before: list[bool], after: list[bool], lost_hit_cost: int
) -> list[Measure]:
    """The skips of the queries that need a lookup come first, in the order of `hits`."""
    needing = len(hits)

    def costs(skips: list[bool]) -> list[float]:
        # Not only those that hit today, since retrieval may improve under the same router.
        return [lost_hit_cost * it if at < needing else not it for at, it in enumerate(skips)]

    def lost(skips: list[bool]) -> list[float]:
        return [skip for skip, is_hit in zip(skips, hits, strict=False) if is_hit]

    measures = [
        Measure.of("cost", costs(before), costs(after), higher_is_better=False),
        Measure.of("needless lookups saved", before[needing:], after[needing:]),
    ]
    if any(hits):
        measures.append(Measure.of("hits lost", lost(before), lost(after), higher_is_better=False))
    return measures
