"""Who may read a document whose ingestion names nobody, and whom a document itself names."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stepwell.core.errors import InvalidInputError
from stepwell.memory.knowledge.access import Readers, common
from stepwell.memory.knowledge.folder import path_at
from stepwell.memory.knowledge.messages import Document, Entry
from stepwell.memory.wire import MAX_NAME_CHARACTERS


def declared(subject: str, metadata: Iterable[Mapping[str, Any]]) -> Readers:
    """The groups that every `readers` field names. One that is unclear must not leave it open."""
    lists = []
    for value in (it[key] for it in metadata for key in it if str(key).lower() == "readers"):
        groups = [value] if isinstance(value, str) else value
        if not (isinstance(groups, list | tuple) and all(map(_is_name, groups))):
            raise InvalidInputError(
                f"{subject} gives its readers as {value!r:.80}. Write them as in "
                "readers: [hr, legal], or give the field another name."
            )
        lists.append(list(groups))
    return common(*lists)


class Precedents:
    """The stored documents from which one that is ingested without readers takes them."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = [entry for entry in entries if entry.ingested_at]
        self._same = {_identity(entry): entry for entry in self._entries}
        self._restricted: defaultdict[str, list[Entry]] = defaultdict(list)
        self._copied: defaultdict[Path, list[Entry]] = defaultdict(list)
        self._within: defaultdict[Path, list[Entry]] = defaultdict(list)
        self._below: defaultdict[Path, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            if entry.readers is not None:
                self._restricted[entry.digest].append(entry)
            if entry.path and entry.folder:
                self._place(entry, path_at(entry.path), path_at(entry.folder))

    def note_folder(self, folder: Path, sources: Collection[str]) -> None:
        """A folder that has most of another's file names is that folder, moved or copied."""
        sizes = Counter(entry.folder for entry in self._entries if entry.folder)
        if folder in map(path_at, sizes):
            return
        found = Counter(entry.folder for entry in self._entries if entry.source in sources)
        for entry in self._entries:
            if entry.folder and 2 * found[entry.folder] > sizes[entry.folder]:
                self._copied[folder / entry.source].append(entry)
                self._place(entry, folder / entry.source, folder)

    def earlier_version(self, document: Document) -> Entry | None:
        return self._same.get(_identity(document))

    def readers_of(self, document: Document) -> Readers:
        """Its earlier version's. For a new file, those that its forerunners have in common."""
        if earlier := self.earlier_version(document):
            return earlier.readers
        if document.path is None or not self._restricted:
            return None
        path = path_at(document.path)
        renamed = [
            entry
            for entry in self._restricted.get(document.digest(), ())
            if entry.path and not os.path.lexists(path_at(entry.path))
        ]
        forerunners = self._copied.get(path) or self._neighbours(path) or self._namesakes(document)
        return common(*(entry.readers for entry in (*renamed, *forerunners)))

    def _place(self, entry: Entry, path: Path, folder: Path) -> None:
        self._within[path.parent].append(entry)
        for parent in path.parents[: len(path.parts) - len(folder.parts)]:
            self._below[parent].append(entry)

    def _neighbours(self, path: Path) -> Sequence[Entry]:
        """In the nearest folder that has any. Those that name their own readers say the least."""
        for parent in path.parents:
            if near := self._within.get(parent) or self._below.get(parent):
                return [entry for entry in near if not entry.names_readers] or near
        return ()

    def _namesakes(self, document: Document) -> Sequence[Entry]:
        """A file that is ingested alone may be a new copy of a stored one."""
        if document.folder:
            return ()
        return [entry for entry in self._entries if entry.source == document.source]


def _identity(document: Document | Entry) -> tuple[str | None, str | None]:
    return document.path, None if document.path else document.source


def _is_name(group: object) -> bool:
    return isinstance(group, str) and 0 < len(group) <= MAX_NAME_CHARACTERS
