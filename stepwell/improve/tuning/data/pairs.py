"""Queries with the documents that answer them: from files, eval cases and resolved misses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.improve.redaction import redact
from stepwell.improve.tuning.data.examples import (
    Line,
    live_cases,
    read_lines,
    request_of,
    split,
    wording,
)
from stepwell.memory.knowledge.ingestion.catalog import Catalog
from stepwell.memory.knowledge.limits import MAX_QUERY_CHARACTERS
from stepwell.memory.knowledge.messages import InCollection

Text = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUERY_CHARACTERS)
]

MORE_PAIRS = (
    "Give more with --data, add `sources` to eval cases, or use `stepwell knowledge resolve`."
)


class Pair(Line):
    example = '{"query": "how long is the warranty?", "sources": ["warranty.md"]}'

    query: Text
    sources: list[str]
    """Empty if the query needs no lookup."""


@dataclass(frozen=True)
class Pairs:
    training: list[Pair]
    held_out: list[Pair]
    notes: list[str]


async def split_pairs(app: App, collection: str, files: Sequence[Path]) -> Pairs:
    """The queries that have an answer, split for training and scoring."""
    pairs, notes = await gather_pairs(app, collection, files)
    answered = [pair for pair in pairs if pair.sources]
    remedy = " ".join([*notes, MORE_PAIRS])
    return Pairs(*split(answered, lambda it: it.query, what="queries", remedy=remedy), notes)


async def gather_pairs(
    app: App, collection: str, files: Sequence[Path]
) -> tuple[list[Pair], list[str]]:
    """One pair for each wording, and notes on what was left out."""
    given = [pair for path in files for pair in read_lines(path, Pair)]
    memory, address = (
        tenant_of(app).backend.memory,
        InCollection.of(tenant=tenant_of(app).name, collection=collection),
    )
    known = {it.source for it in await Catalog(memory, address).entries() if it.passages}
    async for version, case in live_cases(tenant_of(app).backend.library):
        if collection in version.manifest.knowledge and case.sources and request_of(case):
            given.append(Pair(query=request_of(case), sources=case.sources))
    resolved = await memory.request("/v1/knowledge/resolved", address)
    given += [Pair(query=redact(query), sources=sources) for query, sources in resolved.items()]

    unknown = sorted({source for pair in given for source in pair.sources} - known)
    merged: dict[str, Pair] = {}
    for pair in given:
        sources = known.intersection(pair.sources)
        if sources or not pair.sources:
            first = merged.get(key := wording(pair.query), pair)
            sources |= known.intersection(first.sources)
            merged[key] = Pair(query=first.query, sources=sorted(sources))
    notes = []
    if unknown:
        notes.append(
            f"Sources that {collection!r} lacks were left out: {len(unknown):,}, such as "
            f"{unknown[0]!r:.120}. `stepwell knowledge list COLLECTION` shows those that it has."
        )
    return [merged[key] for key in sorted(merged)], notes
