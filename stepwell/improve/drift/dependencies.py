"""Changes in what a version relies on and does not pin. These are facts, and need no test."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from stepwell.core.errors import NotFoundError
from stepwell.graphs.drift_sample import digest
from stepwell.improve.drift.findings import Finding
from stepwell.memory.knowledge.client import KnowledgeClient
from stepwell.memory.knowledge.messages import DocumentSummary
from stepwell.runtime.runs.drift_samples import EndedRun

_NEWS_FOR_RUNS = 100
"""A change is reported until this many runs have ended after it."""
_RELIED_ON = 0.1
_NAMED = 5


def changed_tools(runs: Sequence[EndedRun]) -> Iterator[Finding]:
    latest: dict[str, list[str]] = {}
    changes: dict[str, datetime] = {}
    for position, run in enumerate(runs):
        for step in run.steps:
            if tools := run.details(step, "tools"):
                if latest.get(step, tools) != tools and len(runs) - position <= _NEWS_FOR_RUNS:
                    changes[step] = run.at
                latest[step] = tools
    for step, since in changes.items():
        what = "The server's list of tools" if step.startswith("mcp/") else "The tool's schema"
        yield Finding(step=step, kind="tool_schema", evidence=f"{what} changed.", since=since)


async def changed_documents(runs: Sequence[EndedRun], knowledge: KnowledgeClient) -> list[Finding]:
    reads: dict[tuple[str, str], dict[str, list[datetime]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for step in run.steps:
            for document in run.details(step, "documents"):
                source, collection = document.split(" ", 1)
                reads[step, collection][source].append(run.at)
    catalogs = {name: await _catalog(knowledge, name) for name in {name for _, name in reads}}

    findings = []
    for (step, collection), sources in reads.items():
        times = [run.at for run in runs if step in run.steps]
        catalog = catalogs[collection]
        changes = {
            source: when
            for source, read_at in sources.items()
            if (when := _change(catalog.get(source), read_at, times))
        }
        if changes:
            evidence = _evidence(collection, [catalog.get(source) for source in changes])
            since = min(changes.values())
            findings.append(Finding(step=step, kind="documents", evidence=evidence, since=since))
    return findings


async def _catalog(knowledge: KnowledgeClient, collection: str) -> dict[str, DocumentSummary]:
    try:
        documents = await knowledge.list(collection)
    except NotFoundError:
        return {}
    return {digest(each.source): each for each in sorted(documents, key=lambda d: d.ingested_at)}


def _change(
    document: DocumentSummary | None, read_at: list[datetime], step_ran_at: list[datetime]
) -> datetime | None:
    """When a document that the step relied on changed, if that is still news."""
    when = document.ingested_at if document else read_at[-1]
    reads, runs = (sum(at <= when for at in times) for times in (read_at, step_ran_at))
    is_news = len(step_ran_at) - runs < _NEWS_FOR_RUNS
    return when if reads and reads >= _RELIED_ON * runs and is_news else None


def _evidence(collection: str, documents: list[DocumentSummary | None]) -> str:
    names = sorted(document.source for document in documents if document)
    changes = [f"{name!r} changed" for name in names[:_NAMED]]
    others = Counter({"more changed": len(names) - _NAMED, "removed": documents.count(None)})
    changes += [f"{count} {what}" for what, count in (+others).items()]
    return f"Of the documents in {collection!r} that this step relies on: {', '.join(changes)}."
