"""Routes that answer a browser: under one policy, and with a page for each refusal."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from stepwell.core.errors import StepwellError
from stepwell.server.console.rendering import page
from stepwell.server.console.session import cookie
from stepwell.server.gate import CONSOLE

_POLICY = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",  # With no-referrer, a form's Origin would be null.
}


def page_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=CONSOLE + prefix, route_class=_PageRoute)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_browser(request: Request) -> Response:
            try:
                response = await handle(request)
            except (StepwellError, HTTPException, RequestValidationError) as error:
                response = page(request, "refused.html", refused=error)
                if isinstance(error, HTTPException):
                    response.headers.update(error.headers or {})
            response.headers.update(_POLICY)
            cookie.send_if_changed(request, response)
            return response

        return handle_for_browser
