"""Recordings from the runs of an agent, and the version whose tools they called."""

from collections.abc import Iterable, Sequence

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.core.errors import ConflictError
from stepwell.improve.extraction.sources.recordings import Recording
from stepwell.improve.extraction.sources.transcripts import Asked, as_recording, entries, last_task
from stepwell.runtime.records import Run
from stepwell.skills.reading.folder import SkillFolder

_INFORM_THE_MODEL = ("find_skill", "read_file", "recall", "retrieve")
"""What these gave was for a model to read, and a draft has none."""


async def read_runs(app: App, ids: Sequence[str]) -> tuple[list[Recording], SkillFolder]:
    runs = [await app.runs.get(id) for id in dict.fromkeys(ids)]
    for run in runs:
        if run.status != "succeeded":
            raise ConflictError(
                f"Run {run.id} is {run.status}, and so shows no way to do its work.",
                "Choose runs that succeeded; `stepwell skills suggest` lists some.",
            )
    runs.sort(key=lambda run: run.created_at, reverse=True)
    newest = await app.skills.get(runs[0].skill, runs[0].version)
    return recordings_of(runs)[::-1], await tenant_of(app).backend.library.contents(newest)


def recordings_of(newest_first: Iterable[Run]) -> list[Recording]:
    """A recording for each task. An output is a thread, so its last run has all of a task."""
    recordings, seen = [], set()
    for run in newest_first:
        messages = run.output.get("messages") if isinstance(run.output, dict) else None
        conversation = entries(messages if isinstance(messages, list) else [])
        task = last_task(conversation)
        start = (run.thread, len(conversation) - len(task))
        if start not in seen:
            seen.add(start)
            work = [e for e in task if not (isinstance(e, Asked) and e.tool in _INFORM_THE_MODEL)]
            recordings.append(as_recording(work, run.id, run.user))
    return recordings
