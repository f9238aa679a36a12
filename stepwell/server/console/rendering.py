"""Pages: their routes, under one policy, and their templates.

Everything is escaped: no template marks a value as safe. Only `markdown.py` makes markup of text.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from stepwell.client.internal.values import canary_rows
from stepwell.core.errors import NotFoundError, StepwellError
from stepwell.server.console import notices, session, wording
from stepwell.server.console.addresses import highlighting, url
from stepwell.server.console.messages import takes_messages
from stepwell.server.console.questions import headline
from stepwell.server.gate import CONSOLE
from stepwell.server.http.responses import EventStream
from stepwell.server.http.routing import explain

_POLICY = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-dns-prefetch-control": "off",  # Or a link in a reply would be looked up unclicked.
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # With no-referrer, a form's Origin would be null.
}

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_LEAST_GAP_SECONDS = 0.25


def page_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=CONSOLE + prefix, route_class=_PageRoute)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_browser(request: Request) -> Response:
            try:
                response = await handle(request)
            except (StepwellError, HTTPException, RequestValidationError) as error:
                is_signed_out = isinstance(error, session.SignedOutError)
                template = "sign_in.html" if is_signed_out else "refused.html"
                response = page(request, template, refused=error)
                if isinstance(error, HTTPException):
                    response.headers.update(error.headers or {})
            for name, value in _POLICY.items():
                response.headers.setdefault(name, value)  # A download has a stricter policy.
            session.send_if_changed(request, response)
            notices.use_up(request, response)
            return response

        return handle_for_browser


def page(
    request: Request, template: str, *, refused: Exception | None = None, **context: Any
) -> Response:
    """With `refused`, the page says why, and its form holds what was typed."""
    status, refusal = explain(refused) if refused else (HTTPStatus.OK, None)
    html = _templates.get_template(template).render(
        context,
        viewer=getattr(request.state, "caller", None),
        token=session.form_token(request),
        typed=getattr(request.state, "form", {}),
        unsent=getattr(request.state, "unsent", None),
        has_provider=bool(request.app.state.access.provider),
        notice=notices.words_for(request),
        refusal=refusal,
        http_status=status,
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def go_to(address: str, notice: str | None = None) -> Response:
    redirect = RedirectResponse(address, HTTPStatus.SEE_OTHER)
    if notice:
        notices.leave(redirect, notice)
    return redirect


def changes(
    listening: Callable[[Callable[[], None]], AbstractContextManager[object]],
    *,
    every: float | None = None,
) -> Response:
    """A stream that tells an open page to fetch itself again, as the caller whom it is.

    It carries nothing else, so it shows nothing to a session that has ended since. What
    changes with no one to announce it, as when a worker dies, needs a look `every` few seconds.
    """

    async def stream() -> AsyncGenerator[bytes, None]:
        changed = asyncio.Event()
        changed.set()  # Anything may have happened since the page was rendered.
        with listening(changed.set):
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), every)
                changed.clear()
                yield b"data: changed\n\n"
                await asyncio.sleep(_LEAST_GAP_SECONDS)

    return EventStream(stream(), {})


async def static_file(name: str) -> Response:
    """The stylesheet, the script or the icon."""
    if name not in _static_files():
        raise NotFoundError("The console has no such file.", "Reload the page.")
    kept = {"cache-control": "public, max-age=31536000, immutable"}
    return Response(_static_files()[name], media_type=_TYPES[name.rpartition(".")[2]], headers=kept)


@cache
def _static_files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}


@cache
def _static_url(name: str) -> str:
    """It changes with the content, so that a browser may keep the file for good."""
    return url("static", name, v=hashlib.sha256(_static_files()[name]).hexdigest()[:12])


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"url": url, "static_url": _static_url, "canary_rows": canary_rows}
_templates.tests["conversational"] = takes_messages
_templates.filters |= wording.FILTERS | {"highlighting": highlighting, "headline": headline}
