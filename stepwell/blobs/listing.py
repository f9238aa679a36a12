"""A listing says what a folder holds: a node for each path, such as `data/in.csv`."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from stepwell.config import limits
from stepwell.config.files import FileSettings
from stepwell.core.errors import InvalidInputError

_NAME_BYTES = 255
_MOST_LINKS = 40


class WorkspaceFullError(InvalidInputError):
    """The workspace would be past a limit."""


class Node(NamedTuple):
    """A file, a folder or a link."""

    kind: Literal["file", "folder", "link"]
    content: str = ""
    """A file's digest, or a link's target."""
    size: int = 0
    is_executable: bool = False


FOLDER = Node("folder")

Listing = dict[str, Node]
"""Every folder above a path is listed too."""
Difference = dict[str, Node | None]
"""What each changed path becomes. None deletes it."""


def difference(old: Listing, new: Listing) -> Difference:
    deleted: Difference = dict.fromkeys(old.keys() - new.keys())
    return deleted | {path: node for path, node in new.items() if old.get(path) != node}


def apply(listing: Listing, changes: Mapping[str, Node | None]) -> None:
    """Change a listing in place.

    The changes may have been made to another listing. A folder that still holds something then
    stays, and a file that is in a folder's way is kept beside it.
    """
    emptied: Difference = {}
    for path, node in sorted(changes.items()):
        if listing.get(path) == FOLDER and node != FOLDER:
            emptied[path] = node
        elif node is None:
            listing.pop(path, None)
        else:
            _make_folders(listing, path)
            listing[path] = node
    in_use = _in_use(listing, emptied) if emptied else ()
    for path, node in emptied.items():
        if node:
            listing[beside(path, node) if path in in_use else path] = node
        elif path not in in_use:
            del listing[path]


def _make_folders(listing: Listing, path: str) -> None:
    for folder in folders_above(path):
        if (found := listing.get(folder)) == FOLDER:
            return
        if found:
            listing[beside(folder, found)] = found
        listing[folder] = FOLDER


def _in_use(listing: Listing, emptied: Difference) -> set[str]:
    kept = (path for path in listing if path not in emptied or emptied[path])
    return {folder for path in kept for folder in folders_above(path)}


def folders_above(path: str) -> Iterator[str]:
    """The nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def followed(path: str, listing: Listing) -> str | None:
    """Where a path leads through the listing's links. None if that is outside, or nowhere."""
    check_length(path)
    reached: list[str] = []
    ahead, links = [path], 0
    while ahead:
        name = ahead.pop()
        if name.startswith("/") or links > _MOST_LINKS or (name == ".." and not reached):
            return None
        if "/" in name:
            ahead += reversed(name.split("/"))
        elif name == "..":
            reached.pop()
        elif (node := listing.get("/".join([*reached, name]))) and node.kind == "link":
            ahead.append(node.content)
            links += 1
        elif name not in ("", "."):
            reached.append(name)
    return "/".join(reached)


def beside(path: str, node: Node) -> str:
    """Where `node` is kept if something else has its path, as in `notes.conflict-1f0c9a2e.txt`."""
    folder, name = posixpath.split(path)
    stem, suffix = posixpath.splitext(name)
    mark = hashlib.sha256(f"{name}/{node.content}".encode()).hexdigest()[:8]
    return posixpath.join(folder, f"{stem[:48]}.conflict-{mark}{suffix[:10]}")


def digests_in(nodes: Iterable[Node | None]) -> set[str]:
    return {node.content for node in nodes if node and node.kind == "file"}


def checked_path(path: object) -> str:
    """A path that a client gave, without any `./` or doubled slash."""
    names = path.split("/") if isinstance(path, str) else []
    tidy = "/".join(name for name in names if name not in ("", "."))
    if not tidy or not names[0] or ".." in names or "\0" in tidy or not is_utf8(tidy):
        raise InvalidInputError(
            f"{path!r:.80} is no path inside a workspace.",
            "Give a relative path as text, such as 'data/in.csv', without '..'.",
        )
    check_length(tidy)
    return tidy


def is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= each <= "\udfff" for each in text)


def check_length(path: str) -> None:
    names = path.encode().split(b"/")
    is_long = len(path.encode()) > limits.PATH_BYTES or max(map(len, names)) > _NAME_BYTES
    if is_long or len(names) > limits.PATH_DEPTH:
        raise InvalidInputError(
            f"The path {path!r:.80} is too long or too deep.",
            f"A path may have {limits.PATH_BYTES:,} bytes and {limits.PATH_DEPTH} names, and a "
            f"name {_NAME_BYTES} bytes.",
        )


def check_room(count: int, size: int, settings: FileSettings) -> None:
    """Refuse a workspace with that many paths and bytes, if either is past its limit."""
    if count > settings.workspace_files:
        raise WorkspaceFullError(
            f"The workspace is past its limit of {settings.workspace_files:,} files and folders.",
            "Delete some, or raise STEPWELL_WORKSPACE_FILES.",
        )
    if size > settings.workspace_bytes:
        raise WorkspaceFullError(
            f"The workspace is past its limit of {settings.workspace_bytes:,} bytes.",
            "Delete some files, or raise STEPWELL_WORKSPACE_BYTES.",
        )


def check_listing(listing: Listing, settings: FileSettings) -> None:
    check_room(len(listing), sum(node.size for node in listing.values()), settings)
