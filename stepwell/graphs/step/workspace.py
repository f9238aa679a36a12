"""`workspace()`: the files of a run's thread, as a folder."""

from pathlib import Path

from stepwell.blobs.store import in_thread
from stepwell.graphs.journal import files
from stepwell.graphs.journal.attempt import Attempt, current_attempt
from stepwell.graphs.journal.branches import in_submitting_step


def workspace() -> Path:
    """Get the folder that holds the thread's files. What the step changes there is saved with it.

    Each step gets another folder, so keep a file's name in the state, and never its whole path.
    """
    return files.folder_of(_attempt())


async def aworkspace() -> Path:
    """`workspace()` for Stepwell's own async tools. It never blocks the loop."""
    return await in_thread(files.folder_of, _attempt())


async def enforce_limits() -> None:
    """For a tool that can report an error to its model, where a later save would fail the run.

    If the workspace is past a limit, this brings back the files of the step's last finished call,
    and raises `InvalidInputError`. It also removes the links that lead out of the folder.
    """
    await in_thread(files.check_or_revert, _attempt())


def _attempt() -> Attempt:
    with in_submitting_step():
        # An effect in flight goes on after its step was cancelled.
        attempt = current_attempt("workspace()", may_have_ended=True)
    if attempt.has_finished:
        attempt.require_open("workspace()")
    return attempt
