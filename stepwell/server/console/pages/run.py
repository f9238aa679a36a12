"""One run: its graph, its timeline and its steps, and cancelling, retrying or forking it."""

import math
from functools import partial

from fastapi import Request, Response

from stepwell.core.errors import NotFoundError, StepwellError
from stepwell.core.process import budget
from stepwell.server.auth.caller import Asking
from stepwell.server.console import live, timeline
from stepwell.server.console.addresses import url
from stepwell.server.console.forms import Field, value_of
from stepwell.server.console.pages.inbox import prompts
from stepwell.server.console.pages.runs import list_runs
from stepwell.server.console.picture.diagram import Diagram
from stepwell.server.console.picture.drawing import draw
from stepwell.server.console.rendering import go_to, page, page_router
from stepwell.server.console.session import Form

router = page_router("/runs/{run_id}")

_ENTRIES_A_PAGE = 30
_CHILDREN = 5

_EDITS = Field(
    "edits",
    "Changes to the state",
    "json",
    is_required=False,
    description="An object of state keys. Each value goes through its key's reducer.",
)


@router.get("")
async def show_run(request: Request, caller: Asking, run_id: str, part: int = 0) -> Response:
    """Without `part`, the timeline shows its end, and so keeps up with the run."""
    app = caller.app
    run = await app.runs.get((await caller.run(run_id)).id)
    entries = await timeline.entries_of(app, run)
    attempts = [entry for entry in entries if entry.status]
    diagram = Diagram((await app.library.inspection(run.version)).outline)
    diagram.follow(attempts, has_succeeded=run.status == "succeeded")
    parts = max(1, math.ceil(len(entries) / _ENTRIES_A_PAGE))
    part = part if 0 < part < parts else parts
    # The last part is filled up from the one before, so that it never shows one entry alone.
    first = max(0, min((part - 1) * _ENTRIES_A_PAGE, len(entries) - _ENTRIES_A_PAGE))
    return page(
        request,
        "run.html",
        run=run,
        submitted=await app.runs.request(run),
        questions=await prompts(app, run, run.questions),
        picture=draw(diagram),
        shown=await timeline.outlined(app, run, entries[first : first + _ENTRIES_A_PAGE]),
        part=part,
        parts=parts,
        steps=len({attempt.header.task for attempt in attempts}),
        takeovers=sum(entry.header.fields.get("reason") == "worker lost" for entry in entries),
        children=await list_runs(caller, {"parent": run.id}, _CHILDREN),
        unserved_queue=await app.runs.unserved_queue(run.id) if run.status == "queued" else None,
    )


@router.get("/changes")
async def run_changes(caller: Asking, run_id: str) -> Response:
    return live.changes(partial(caller.app.runs.listening, (await caller.run(run_id)).id))


@router.get("/steps/{event}")
async def show_step(request: Request, caller: Asking, run_id: str, event: int) -> Response:
    run = await caller.run(run_id)
    entries = await timeline.entries_of(caller.app, run)
    attempts = {entry.header.id: entry for entry in entries if entry.status}
    if event not in attempts:
        raise NotFoundError(f"Run {run.id} has no such step. Its page lists those that it has.")
    before = [entry for entry in attempts.values() if (entry.ended_by or event) < event]
    [shown] = await timeline.read(caller.app, run, [attempts[event]])
    return page(
        request,
        "step.html",
        run=run,
        step=shown.step,
        events=shown.events,
        in_state=await timeline.put_into_state(caller.app, run, before),
        earlier=max((id for id in attempts if id < event), default=None),
        later=min((id for id in attempts if id > event), default=None),
    )


@router.get("/trace")
async def whole_trace(caller: Asking, run_id: str) -> Response:
    """All that the pages cut short."""
    trace = await caller.app.runs.trace((await caller.run(run_id)).id)
    return Response(await budget.compute(trace.model_dump_json), media_type="application/json")


@router.post("/cancel")
async def cancel(caller: Asking, run_id: str) -> Response:
    run = await caller.app.runs.cancel((await caller.owned_run(run_id)).id)
    return go_to(url("runs", run.id, done="cancelled"))


@router.post("/retry")
async def retry(caller: Asking, form: Form, run_id: str) -> Response:
    run = await caller.run_to_steer(run_id)
    if run.waiting_on == "operator":
        caller.require_admin("release a run that came back from a backup")
    await caller.app.runs.retry(run.id, version=_version(form))
    return go_to(url("runs", run.id, done="retried"))


@router.get("/fork")
async def plan_fork(
    request: Request, caller: Asking, run_id: str, checkpoint: str = ""
) -> Response:
    run = await caller.run_to_steer(run_id)
    return page(request, "fork.html", run=run, checkpoint=checkpoint, form=_EDITS)


@router.post("/fork")
async def fork(
    request: Request, caller: Asking, form: Form, run_id: str, checkpoint: str = ""
) -> Response:
    run = await caller.run_to_steer(run_id)
    try:
        forked = await caller.app.runs.fork(
            run.id,
            checkpoint=checkpoint or None,
            edits=value_of(_EDITS, form),
            version=_version(form),
        )
    except StepwellError as error:
        context = {"run": run, "checkpoint": checkpoint, "form": _EDITS}
        return page(request, "fork.html", refused=error, **context)
    return go_to(url("runs", forked.id))


def _version(form: dict[str, str]) -> str | None:
    return "latest" if "on_live_version" in form else None
