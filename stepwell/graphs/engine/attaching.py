"""Saving the files that a run's input attaches to its user's messages."""

import io
import itertools
import posixpath
from collections.abc import Iterator
from typing import Any

import structlog
from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.types import Command

from stepwell.blobs.changes import Change, listing_of
from stepwell.blobs.listing import Listing, Node, check_listing, check_room
from stepwell.blobs.store import NoBlobStoreError, in_thread
from stepwell.core.loops import block_on
from stepwell.graphs.agent.graph import Conversation
from stepwell.graphs.attachments import PATHS, attachment_in
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.journal.attempt import Progress

log = structlog.get_logger()


async def save_attachments(input: Any, graph: CompiledGraph, progress: Progress) -> Any:
    """Give the input back. Only an agent's is changed: its messages say where their files are.

    No step has seen the input yet, so after a crash the same files are given the same paths.
    """
    values = _values_of(input)
    blocks = [block for value in values for it in _listed(value) for block in _blocks_of(it)]
    if all(isinstance(block, str) or _is_text(block) for block in blocks):
        return input
    try:
        paths = await in_thread(_save, blocks, progress)
    except NoBlobStoreError as error:
        log.warning("attachments stay in their messages only", error=str(error))
        return input
    is_agent = getattr(getattr(graph, "builder", None), "input_schema", None) is Conversation
    if not (is_agent and isinstance(input, dict) and "messages" in input):
        return input
    return input | {"messages": [_with_paths(it, paths) for it in _listed(input["messages"])]}


def _values_of(input: Any) -> list[Any]:
    update = input.update if isinstance(input, Command) else input
    if isinstance(update, dict):
        return list(update.values())
    pairs = [it[1] for it in _listed(update) if isinstance(it, tuple)]  # As a command has them.
    return pairs or [update]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _blocks_of(message: Any) -> list[Any]:
    match message:
        case (
            {"role": "user" | "human", "content": list(blocks)}
            | {"type": "user" | "human", "content": list(blocks)}
            | {"lc": 1, "id": [*_, "HumanMessage"], "kwargs": {"content": list(blocks)}}
            | ["user" | "human", list(blocks)]
        ):
            return blocks
    return []


def _is_text(block: Any) -> bool:
    return isinstance(block, dict) and block.keys() == {"type", "text"} and block["type"] == "text"


def _save(blocks: list[Any], progress: Progress) -> dict[int, str]:
    """The path of each block that holds a file, by the block's `id()`."""
    host, workspaces = progress.host, progress.workspaces
    stored: dict[int, tuple[str, Node]] = {}
    for block in blocks:
        if (found := attachment_in(block)) and found.content is not None:
            check_room(len(stored) + 1, 0, host.settings)
            if not workspaces.is_open:
                workspaces.read()
            blob = workspaces.blobs.put(io.BytesIO(found.content), len(found.content))
            stored[id(block)] = found.name, Node("file", *blob)
        elif found:
            log.warning("an attachment is not base64, and is not saved")
    if not stored:
        return {}
    before = listing_of(workspaces.read())  # Again, since a client may have put a file meanwhile.
    listing = dict(before)
    paths = _place(list(stored.values()), listing)
    if added := listing.keys() - before.keys():
        check_listing(listing, host.settings)
        change = Change("put", {path: listing[path] for path in sorted(added)}, run=host.run.id)
        block_on(host.loop, workspaces.files.record(change))
        workspaces.read()
    return {block: paths[file] for block, file in stored.items()}


def _place(files: list[tuple[str, Node]], listing: Listing) -> dict[tuple[str, Node], str]:
    """List each file under the next of its names that is free, or that has the same content."""
    names = {name: _names(name) for name, _ in files}
    return {
        (name, node): next(it for it in names[name] if listing.setdefault(it, node) == node)
        for name, node in dict.fromkeys(files)
    }


def _names(name: str) -> Iterator[str]:
    stem, suffix = posixpath.splitext(name)
    yield name
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))


def _with_paths(message: Any, paths: dict[int, str]) -> Any:
    own = [paths.get(id(block)) for block in _blocks_of(message)]
    if not any(own):
        return message
    converted: BaseMessage = convert_to_messages([message])[0]
    converted.response_metadata = converted.response_metadata | {PATHS: own}
    return converted
