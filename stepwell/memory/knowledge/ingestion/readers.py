"""Who may read a document whose ingestion names nobody, and whom a document itself names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from stepwell.core.errors import InvalidInputError
from stepwell.memory.knowledge.access import Readers, common
from stepwell.memory.knowledge.ingestion.folder import address_of, path_at, source_of
from stepwell.memory.knowledge.messages import Document, Entry, key_of
from stepwell.memory.wire import MAX_NAME_CHARACTERS

_Places = Iterator[tuple[Path, Entry]]
"""Paths, each with the stored document that seems to have been moved or copied there."""


def declared(subject: str, metadata: Iterable[Mapping[str, Any]]) -> Readers:
    """The groups that every `readers` field names. One that is unclear must not leave it open."""
    lists = []
    for value in (it[key] for it in metadata for key in it if str(key).lower() == "readers"):
        groups = [value] if isinstance(value, str) else value
        if not (isinstance(groups, list | tuple) and all(map(_is_name, groups))):
            raise InvalidInputError(
                f"{subject} gives its readers as {value!r:.80}.",
                "Write them as in readers: [hr, legal], or give the field another name.",
            )
        lists.append(list(groups))
    return common(*lists)


class Precedents:
    """The stored documents from which one that is ingested without readers takes them."""

    def __init__(self, space: str, entries: Sequence[Entry]) -> None:
        self._space = space
        self._by_key = {it.key: it for it in entries if it.ingested_at or it.readers is not None}
        self._is_restricted = any(entry.readers is not None for entry in entries)
        self._entries = [entry for entry in entries if entry.ingested_at]
        self._twins: defaultdict[str, list[Entry]] = defaultdict(list)
        self._named: defaultdict[str, list[Entry]] = defaultdict(list)
        self._copied: defaultdict[Path, list[Entry]] = defaultdict(list)
        self._within: defaultdict[Path, list[Entry]] = defaultdict(list)
        self._below: defaultdict[Path, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            self._twins[entry.digest].append(entry)
            self._named[_name(entry)].append(entry)
            if entry.path and entry.folder:
                self._place(entry, path_at(entry.path), path_at(entry.folder))

    def note_folder(self, folder: Path, files: Sequence[Path]) -> None:
        """Find out which removed documents are back, and where others were moved or copied to."""
        for path in files:
            entry = self._by_key.get(key_of(self._space, address_of(path), None))
            if entry and not entry.ingested_at:
                self._place(entry, path, path.parent)
        self._adopt(self._copies_of_folders(folder, files), folder)
        self._adopt(self._copies_of_subfolders(files))

    def earlier_version(self, document: Document) -> Entry | None:
        """The stored version of a document. One that was removed counts too."""
        return self._by_key.get(key_of(self._space, document.path, document.source))

    def readers_of(self, document: Document) -> Readers:
        """The readers of its earlier version, or those that a new file's forerunners share."""
        if earlier := self.earlier_version(document):
            return earlier.readers
        if document.path is None or not self._is_restricted:
            return None
        path = path_at(document.path)
        forerunners = self._copied.get(path) or self._neighbours(path) or self._namesakes(document)
        return common(*(entry.readers for entry in forerunners), self._readers_of_text(document))

    def _copies_of_folders(self, folder: Path, files: Sequence[Path]) -> _Places:
        """Places in a folder that has most of the paths of an ingested one, and so is that one."""
        sizes = Counter(entry.folder for entry in self._entries if entry.folder)
        if folder in map(path_at, sizes):
            return
        sources = {source_of(path, folder) for path in files}
        found = Counter(entry.folder for entry in self._entries if entry.source in sources)
        for entry in self._entries:
            if entry.folder and 2 * found[entry.folder] > sizes[entry.folder]:
                yield folder / entry.source, entry

    def _copies_of_subfolders(self, files: Sequence[Path]) -> _Places:
        """Places in a new folder at any depth that has most of a restricted one's file names."""
        new: defaultdict[Path, set[str]] = defaultdict(set)
        for path in files:
            if not self._within.get(path.parent):
                new[path.parent].add(path.name)
        for parent, names in new.items():
            for origin in {origin for name in names for origin in self._origins(name)}:
                stored = {_name(entry): entry for entry in self._within[origin]}
                if 2 * len(names & stored.keys()) > len(stored):
                    yield from ((parent / name, entry) for name, entry in stored.items())

    def _origins(self, name: str) -> Iterator[Path]:
        """Where files have this name, unless their readers differ: then it is like `index.md`."""
        entries = self._named.get(name, [])
        if all(it.readers is not None and it.readers == entries[0].readers for it in entries):
            yield from (path_at(it.path).parent for it in entries if it.path and it.folder)

    def _adopt(self, places: _Places, folder: Path | None = None) -> None:
        """The files around a new place still count, so that a wrong guess opens nothing."""
        guesses = [(path, entry, self._neighbours(path)) for path, entry in places]
        for path, entry, around in guesses:
            distinct = {str(it.readers): it for it in (entry, *around)}.values()
            self._copied[path] += distinct
            for each in distinct:
                self._place(each, path, folder or path.parent)

    def _place(self, entry: Entry, path: Path, folder: Path) -> None:
        self._within[path.parent].append(entry)
        for parent in path.parents[: len(path.parts) - len(folder.parts)]:
            self._below[parent].append(entry)

    def _neighbours(self, path: Path) -> Sequence[Entry]:
        """The files of the nearest folder that has any. Those that name readers say the least."""
        for parent in path.parents:
            if near := self._within.get(parent) or self._below.get(parent):
                return [entry for entry in near if not entry.names_readers] or near
        return ()

    def _namesakes(self, document: Document) -> Sequence[Entry]:
        """The stored documents of which a file that is ingested alone may be a new copy."""
        return () if document.folder else self._named.get(document.source, ())

    def _readers_of_text(self, document: Document) -> Readers:
        """Those who can read this text now. A renamed, copied or linked file is for them."""
        twins = self._twins.get(document.digest(), ())
        if not twins or any(entry.readers is None for entry in twins):
            return None
        return list(dict.fromkeys(group for entry in twins for group in entry.readers or ()))


def _name(entry: Entry) -> str:
    return PurePosixPath(entry.source).name


def _is_name(group: object) -> bool:
    return isinstance(group, str) and 0 < len(group) <= MAX_NAME_CHARACTERS
