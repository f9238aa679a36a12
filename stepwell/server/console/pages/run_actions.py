"""Cancelling, retrying and forking a run."""

from fastapi import Request, Response

from stepwell.core.errors import StepwellError
from stepwell.server.auth.caller import Asking
from stepwell.server.console.addresses import url
from stepwell.server.console.forms import Field, value_of
from stepwell.server.console.rendering import go_to, page
from stepwell.server.console.routing import page_router
from stepwell.server.console.session.admission import Form

router = page_router("/runs/{run_id}")

_EDITS = Field(
    "edits",
    "Changes to the state",
    "json",
    is_required=False,
    description="An object of state keys. Each value goes through its key's reducer.",
)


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
