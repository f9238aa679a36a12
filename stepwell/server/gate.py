"""What every request passes before any route sees it, or any of its body is read."""

from http import HTTPStatus

import structlog
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell.core.errors import StepwellError
from stepwell.server.access import Access
from stepwell.server.refusals import refusal
from stepwell.server.revocation import Revocations

log = structlog.get_logger()

PROBES = ("/ok", "/livez", "/readyz")
"""They need no key, and say nothing but whether the server is well."""

CONSOLE = "/console"
"""It admits its own callers, who have a cookie in place of a header."""

_ANSWER_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class Gate:
    def __init__(
        self, app: ASGIApp, access: Access, revocations: Revocations, max_body_bytes: int
    ) -> None:
        self._app, self._access, self._revocations = app, access, revocations
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_begun = False

        async def answer(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                for name, value in _ANSWER_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        try:
            async with self._revocations.until_revoked(scope):
                await self._pass(scope, receive, answer)
        except Exception as error:
            if not isinstance(error, StepwellError | HTTPException):
                log.exception("request failed", method=scope["method"], path=scope["path"])
            # A stream is left without its end, which tells the client to connect again.
            if not has_begun:
                await refusal(error)(scope, receive, answer)

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        if not (path in PROBES or path == CONSOLE or path.startswith(f"{CONSOLE}/")):
            scope.setdefault("state", {})["caller"] = await self._access.admit(headers)
        self._check_size(int(headers.get("content-length", 0)))
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        await self._app(scope, receive_within_limit, send)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The body is over {self._max_body_bytes:,} bytes. Send less, or raise "
                "STEPWELL_MAX_BODY_BYTES.",
            )
