"""The files of a run's thread: `workspace()` for a step, and the rest for the agent's tools."""

import asyncio
import io
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stepwell.blobs.listing import FOLDER, Difference, Listing, Node, check_listing, folders_above
from stepwell.blobs.store import NO_STORE, in_thread
from stepwell.core.errors import InvalidInputError, NotFoundError, StepwellError
from stepwell.graphs.journal import files
from stepwell.graphs.journal.attempt import Attempt, current_attempt
from stepwell.graphs.journal.branches import in_submitting_step


def workspace() -> Path:
    """Get the folder that holds the thread's files. What the step changes there is saved with it.

    Each step gets another folder, so keep a file's name in the state, and never its whole path.
    """
    return files.folder_of(_attempt())


def may_have_files() -> bool:
    """False if the thread is known to have none, which takes no request to find out."""
    workspaces = _attempt().progress.workspaces
    return bool(workspaces.log or workspaces.is_open)


def has_store() -> bool:
    """False if the deployment has no blob store, and the thread has no files either."""
    return _attempt().progress.workspaces.files.has_store or may_have_files()


def listing() -> Listing:
    """What the workspace holds. Like `read` and `write`, it blocks, and fills no folder."""
    return files.listing_now(_with_store())


def read(digest: str) -> bytes:
    """The content of a file that the workspace holds, or has held."""
    workspaces = _with_store().progress.workspaces
    if not workspaces.is_open:
        workspaces.read()
    if digest not in workspaces.blobs.known:
        raise NotFoundError("The workspace no longer has that file.")
    return b"".join(workspaces.blobs.read(digest))


def write(path: str, content: bytes) -> None:
    """For a tool. `path` is a checked one, with no link in it."""
    attempt, before = _attempt(), listing()
    folders = dict.fromkeys(folders_above(path), FOLDER)
    old = before.get(path, Node("file"))
    if old == FOLDER or any(before.get(each, FOLDER) != FOLDER for each in folders):
        raise InvalidInputError(
            f"{path!r} is a folder, or has a file in place of one of its folders.",
            "Choose another path.",
        )
    check_listing(before | folders | {path: old._replace(size=len(content))}, attempt.host.settings)
    blob = attempt.progress.workspaces.blobs.put(io.BytesIO(content), len(content))
    changes: Difference = {each: FOLDER for each in folders if each not in before}
    files.change_in_call(attempt, changes | {path: Node("file", *blob, old.is_executable)})


class Loan(NamedTuple):
    """The step's folder, while a command has it."""

    path: Path
    keep: Callable[[], Awaitable[None]]
    """Saves the command's changes, or raises `InvalidInputError` if they are past a limit."""


@asynccontextmanager
async def lent() -> AsyncIterator[Loan]:
    """Lend the folder to a command. Changes that are not kept by the end are undone."""
    attempt = _with_store()
    path = await in_thread(files.folder_of, attempt)
    try:
        await _to_its_end(files.begin_command, attempt)
        yield Loan(path, partial(_to_its_end, files.keep_command, attempt))
    except BaseException:
        with suppress(StepwellError):  # The journal must learn what cut the command off.
            await _to_its_end(files.undo_command, attempt)
        raise
    await _to_its_end(files.undo_command, attempt)


async def _to_its_end(call: Callable[[Attempt], None], attempt: Attempt) -> None:
    """A cancellation waits for it, so that the next one cannot overtake it."""
    running = asyncio.ensure_future(in_thread(call, attempt))
    try:
        await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


def _with_store() -> Attempt:
    """The error is an operator's to mend, so it is of a kind that no model is asked about."""
    attempt = _attempt()
    if not attempt.progress.workspaces.files.has_store:
        raise attempt.error(*NO_STORE)
    return attempt


def _attempt() -> Attempt:
    with in_submitting_step():
        # An effect in flight goes on after its step was cancelled.
        attempt = current_attempt("workspace()", may_have_ended=True)
    if attempt.has_finished:
        attempt.require_open("workspace()")
    return attempt
