"""The runs that a caller may see, and starting one."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

from fastapi import Request, Response

from stepwell.client.internal.values import Run, Status
from stepwell.core.arguments import checked_choice
from stepwell.core.errors import NotFoundError, StepwellError
from stepwell.server.api.skills import live_skills
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.console.addresses import url
from stepwell.server.console.forms import Field, form_for, names_in, value_of
from stepwell.server.console.pages.workers import glance
from stepwell.server.console.rendering import go_to, page, page_router
from stepwell.server.console.session import Form
from stepwell.skills.library.version import SkillVersion
from stepwell.skills.reading.names import canonical

router = page_router("/runs")

_RUNS_A_PAGE = 30


class Listed(NamedTuple):
    runs: list[Run]
    """Newest first, and without their outputs."""
    has_more: bool


async def list_runs(
    caller: Caller, wanted: Mapping[str, str | None], most: int, before: str = ""
) -> Listed:
    if before:
        await caller.owned_run(before)
    runs: list[Run] = []
    async for run in caller.find_runs(wanted, before):
        if await caller.sees(run):
            if len(runs) == most:
                return Listed(runs, True)
            runs.append(run)
    return Listed(runs, False)


@router.get("")
async def runs(
    request: Request,
    caller: Asking,
    status: str = "",
    skill: str = "",
    user: str = "",
    thread: str = "",
    parent: str = "",
    before: str = "",
) -> Response:
    wanted = {
        "status": status and checked_choice(status, get_args(Status), "The status"),
        "skill": canonical(skill) or skill,
        "user": user if caller.is_admin else "",
        "thread": thread,
        "parent": parent,
    }
    return page(
        request,
        "runs.html",
        listed=await list_runs(caller, wanted, _RUNS_A_PAGE, before),
        wanted=wanted,
        before=before,
        statuses=get_args(Status),
        skills=await live_skills(caller),
        glance=await glance(caller),
    )


@router.get("/new")
async def new_run(request: Request, caller: Asking, skill: str = "", raw: bool = False) -> Response:
    if not skill:
        return page(request, "choose_skill.html", skills=await live_skills(caller))
    return _start_page(request, await caller.app.library.resolve(skill), raw)


@router.post("/new")
async def start(
    request: Request, caller: Asking, form: Form, skill: str, raw: bool = False
) -> Response:
    version = await caller.app.library.resolve(skill)
    user, groups = caller.user, list(caller.groups)
    if caller.is_admin:
        user, groups = form.get("user") or None, names_in(form.get("groups", ""))
    try:
        if thread := form.get("thread") or None:
            with suppress(NotFoundError):
                await caller.thread(thread)
        run = await caller.app.runs.submit(
            version.name,
            value_of(_input_form(version, raw), form),
            user=user,
            groups=groups,
            thread=thread,
            # Sent twice, by an impatient hand or a reload, the form still starts one run.
            idempotency_key=caller.own_idempotency_key(form.get("once")),
        )
    except StepwellError as error:
        return _start_page(request, version, raw, error)
    return go_to(url("runs", run.id))


def _input_form(skill: SkillVersion, raw: bool) -> Field:
    form = Field("f", "Input", "json") if raw else form_for(skill.input_schema, "Input")
    return replace(form, is_required=form.widget in ("group", "text"))


def _start_page(
    request: Request, skill: SkillVersion, raw: bool, refused: Exception | None = None
) -> Response:
    context = {"skill": skill, "form": _input_form(skill, raw), "raw": raw, "once": uuid.uuid4()}
    return page(request, "start.html", refused=refused, **context)
