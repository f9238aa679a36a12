"""The next version of a document, cut into chunks and ready to be written."""

import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from stepwell.core.text import estimate_tokens
from stepwell.memory.index.points import Point, point_id
from stepwell.memory.knowledge.access import Access, Readers, common, facets_of
from stepwell.memory.knowledge.messages import Document, Entry, key_of
from stepwell.memory.knowledge.service.chunking import Chunker
from stepwell.memory.knowledge.service.store import Head, Place, chunk_id


@dataclass(frozen=True)
class Draft:
    head: Head
    chunks: dict[str, Point] = field(default_factory=dict)
    keeps_readers: bool = False

    def narrowed(self, to: Readers) -> "Draft":
        """The same text, for only those of its readers that are among these."""
        head = self.head
        if (readers := common(head.entry.readers, to)) == head.entry.readers:
            return self
        entry = head.entry.model_copy(update={"readers": readers})
        access = replace(head.access, readers=Access.of(readers, {}).readers)
        return replace(self, head=replace(head, entry=entry, access=access, fingerprint=""))


def fingerprint_of(document: Document, chunker: Chunker) -> str:
    stored = document.model_dump(exclude={"names_readers", "keeps_readers"})
    return point_id(json.dumps(stored, sort_keys=True), chunker.tokens)


def draft_of(space: str, document: Document, chunker: Chunker) -> Draft:
    key = key_of(space, document.path, document.source)
    places, chunks = [], {}
    for chunk in chunker.chunks(document.sections):
        section = chunk.section
        metadata = json.dumps(section.metadata, sort_keys=True)
        digest = point_id(chunk.context, chunk.columns, chunk.text, section.heading, metadata)
        payload: dict[str, Any] = {
            "space": space,
            "document": key,
            "digest": digest,
            "heading": section.heading,
            "shown_from": len(chunk.context),
            "own_from": len(chunk.context + chunk.columns),
            "metadata": metadata,
            "own_facets": sorted(facets_of(section.metadata)),
        }
        point = Point(chunk_id(key, digest), payload, chunk.context + chunk.columns + chunk.text)
        chunks[point.id] = point
        places.append(Place(digest, section.page, chunk.gap))
    entry = Entry(
        **document.model_dump(include={"source", "path", "folder", "readers", "names_readers"}),
        key=key,
        digest=document.digest(),
        passages=len(chunks),
        ingested_at=datetime.now(UTC),
    )
    head = Head(
        entry,
        fingerprint=fingerprint_of(document, chunker),
        access=Access.of(document.readers, {"source": document.source} | document.metadata),
        metadata=json.dumps(document.metadata),
        layout=json.dumps(places),
        tokens=sum(estimate_tokens(section.text) for section in document.sections),
    )
    return Draft(head, chunks, document.keeps_readers)


def removal_of(entry: Entry) -> Draft:
    """An empty version. Its head stays for good, to turn away a writer that wakes up late.

    So do its readers, for a file that was only away, as on another branch.
    """
    kept = {"key", "source", "path", "folder", "readers"}
    return Draft(Head(Entry(**entry.model_dump(include=kept))))
