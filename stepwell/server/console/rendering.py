"""Pages from templates. Everything is escaped: no template marks a value as safe."""

import hashlib
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from stepwell.server.console import wording
from stepwell.server.console.addresses import highlighting, url
from stepwell.server.console.questions import headline
from stepwell.server.console.session import cookie
from stepwell.server.http.refusals import explain

# An address names one of these, and never the words, which a link could otherwise dictate.
_NOTICES = {
    "answered": "Your answer was sent.",
    "cancelled": "The run was cancelled.",
    "retried": "The run was queued again.",
    "corrected": "The memory was corrected.",
    "forgotten": "The memory was forgotten.",
    "approved": "The version was approved, and is live.",
    "rolled-back": "The skill was rolled back. Runs in flight keep their version.",
}


def page(
    request: Request, template: str, *, refused: Exception | None = None, **context: Any
) -> Response:
    """With `refused`, the page says why, and its form holds what was typed."""
    status, refusal = explain(refused) if refused else (HTTPStatus.OK, None)
    html = _templates.get_template(template).render(
        context,
        viewer=getattr(request.state, "caller", None),
        token=cookie.form_token(request),
        typed=getattr(request.state, "form", {}),
        notice=_NOTICES.get(request.query_params.get("done", "")),
        refusal=refusal,
        http_status=status,
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def go_to(address: str) -> Response:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


@cache
def static_files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}


@cache
def _static_url(name: str) -> str:
    """It changes with the content, so that a browser may keep the file for good."""
    return url("static", name, v=hashlib.sha256(static_files()[name]).hexdigest()[:12])


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"url": url, "static_url": _static_url}
_templates.filters |= wording.FILTERS | {"highlighting": highlighting, "headline": headline}
