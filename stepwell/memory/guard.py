"""Who may talk to the memory service, and how much they may send."""

import hmac
import ipaddress
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell.core.errors import GrantError, InvalidInputError, StepwellError, UnavailableError
from stepwell.memory.wire import MAX_BODY_BYTES, RELEASE, RELEASE_HEADER, STATUSES

PROBES = ("/livez", "/readyz")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def error_response(error: StepwellError, status: HTTPStatus | None = None) -> JSONResponse:
    kind = next(kind for kind in STATUSES if isinstance(error, kind))
    texts = {"message": str(error), "cause": error.cause, "remedy": error.remedy}
    body = {name: it.encode(errors="backslashreplace").decode() for name, it in texts.items()}
    return JSONResponse({"error": kind.__name__, **body}, status or STATUSES[kind])


class Guard:
    """Refuses a request by its headers, before any of its body is read."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http" and scope["path"] not in PROBES:
            headers = Headers(scope=scope)
            refusal = self._stranger(headers) or _other_release(headers) or _oversized(headers)
        await (refusal or self._app)(scope, receive, send)

    def _stranger(self, headers: Headers) -> JSONResponse | None:
        if self._token:
            given = headers.get("authorization", "").encode("latin-1")
            if hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return None
            cause = "The memory service refused the token."
            remedy = "Set STEPWELL_MEMORY_TOKEN to its own."
            return error_response(GrantError(cause, remedy), HTTPStatus.UNAUTHORIZED)
        # A web page can reach loopback, but cannot hide its origin or the name that it used.
        if "origin" in headers or not is_loopback(hostname(headers.get("host", ""))):
            cause = "Without a token the memory service answers only callers that say localhost."
            return error_response(GrantError(cause, "Set STEPWELL_MEMORY_TOKEN on both sides."))
        return None


def hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _other_release(headers: Headers) -> JSONResponse | None:
    if (theirs := headers.get(RELEASE_HEADER, RELEASE)) == RELEASE:
        return None
    refusal = error_response(
        UnavailableError(
            f"The memory service runs Stepwell {RELEASE}, and this client {theirs:.40}.",
            "Run one release on both sides; `stepwell down` has an embedded service start afresh.",
        )
    )
    refusal.headers["retry-after"] = "1"  # In the middle of an upgrade, runs wait and do not fail.
    return refusal


def _oversized(headers: Headers) -> JSONResponse | None:
    if "transfer-encoding" in headers:
        error = InvalidInputError("The body's size is unknown.", "Send a Content-Length.")
        return error_response(error, HTTPStatus.LENGTH_REQUIRED)
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        error = InvalidInputError(
            f"The body is over {MAX_BODY_BYTES:,} bytes.", "Send less at a time."
        )
        return error_response(error, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return None
