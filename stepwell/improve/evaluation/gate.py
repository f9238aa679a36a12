"""Evaluating a version that waits for approval."""

from contextlib import suppress
from pathlib import Path

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.client.skills import version_to_approve
from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.improve.cases import Case, read_cases
from stepwell.improve.evaluation.evaluate import Plan, Progress, evaluate
from stepwell.improve.evaluation.report.results import Report
from stepwell.improve.evaluation.running.shelf import Shelf, Subject


async def evaluate_candidate(
    app: App,
    name: str,
    version: str | None,
    cases: Path | None,
    threshold: float,
    progress: Progress,
) -> Report:
    library = tenant_of(app).backend.library
    candidate = Subject(await library.contents(await version_to_approve(library, name, version)))
    given = read_cases(cases) if cases else candidate.cases()
    report = await evaluate(app, candidate, given, Plan(threshold=threshold, progress=progress))
    # A version brings its own cases, so its author could meet any threshold by dropping some.
    if not cases and (dropped := await _dropped(Shelf(app), candidate, given)):
        report.notes.append(
            f"This version drops or changes {dropped} of the live version's cases. See "
            "`stepwell skills diff`, or give your own with --cases."
        )
    return report


async def _dropped(shelf: Shelf, candidate: Subject, cases: list[Case]) -> int:
    with suppress(ConflictError, InvalidInputError):  # None is live, or its cases are unreadable.
        live = await shelf.other_version(candidate, "live")
        return sum(case not in cases for case in live.cases())
    return 0
