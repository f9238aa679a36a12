"""Counting and tracing an HTTP app's requests, by route template: a path may hold users' text."""

import time
from http import HTTPMethod, HTTPStatus

from fastapi.telemetry import TelemetryConfig
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell.telemetry import metrics, tracing

NO_FASTAPI_TELEMETRY = TelemetryConfig(
    tracing=False, metrics=False, logs=False, auto_configure=False
)
"""Its spans hold each request's path and query, and its logs the words of errors."""

_UNROUTED = "(none)"
_UNTRACED = ("/ok", "/livez", "/readyz", "/metrics")

_requests = metrics.counters("http_requests", "Requests answered.", "method", "route", "status")
_seconds = metrics.timings("http_seconds", "Time until an answer began.", "method", "route")


class ObservedRequests:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else metrics.OTHER
        began, has_answered = time.monotonic(), False

        def record(status: int) -> None:
            nonlocal has_answered
            has_answered = True
            route = _route_of(scope)
            _requests.labels(method, route, f"{status:d}").inc()
            _seconds.labels(method, route).observe(time.monotonic() - began)
            span.rename(f"{method} {route}")
            span.set({"http.route": route, "http.response.status_code": int(status)})
            if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                span.fail(f"{status:d}")

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                record(message["status"])
            await send(message)

        with tracing.current(_span_of(scope, method)) as span:
            try:
                await self._app(scope, receive, answer)
            except Exception:
                if not has_answered:  # Starlette answers it further out.
                    record(HTTPStatus.INTERNAL_SERVER_ERROR)
                raise


def _route_of(scope: Scope) -> str:
    if template := getattr(scope.get("route"), "path", None):
        return str(template)
    # FastAPI names only its own kind of route. A plain one without parameters is its path.
    is_fixed = scope.get("path_params") == {} and "app_root_path" not in scope
    return str(scope["path"]) if is_fixed else _UNROUTED


def _span_of(scope: Scope, method: str) -> tracing.Span:
    if scope["path"] in _UNTRACED or not tracing.is_on():
        return tracing.Span()
    parent = Headers(scope=scope).get("traceparent", "")
    return tracing.start_span(method, {"http.request.method": method}, kind="SERVER", parent=parent)
