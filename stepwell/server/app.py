"""The server's routes, behind its gate."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from stepwell.client.internal.server_app import ServerApp
from stepwell.server import api, console, langgraph, mcp, status
from stepwell.server.auth.access import Access
from stepwell.server.gate import Gate, Revocations
from stepwell.server.http.routing import refusal
from stepwell.telemetry.http import NO_FASTAPI_TELEMETRY, ObservedRequests

_ROUTERS = [status.router, *api.ROUTERS, *langgraph.ROUTERS, mcp.router, console.router]


def create_app(client: ServerApp, *, is_on_loopback: bool) -> FastAPI:
    settings = client.settings
    app = _Described(
        title="Stepwell",
        version=version("stepwell"),
        docs_url=None,  # FastAPI's two pages load their scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        telemetry=NO_FASTAPI_TELEMETRY,
        lifespan=_lifespan,
        exception_handlers={
            HTTPException: _refuse,
            RequestValidationError: _refuse,
            HTTPStatus.NOT_FOUND: _refuse_route,
            HTTPStatus.METHOD_NOT_ALLOWED: _refuse_route,
        },
    )
    app.state.client = client
    app.state.access = access = Access(client, is_on_loopback=is_on_loopback)
    app.state.revocations = revocations = Revocations(client.keys)
    for router in _ROUTERS:
        app.include_router(router)
    app.add_middleware(Gate, access, revocations, settings)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["content-location", "location", "retry-after", "x-pagination-next"],
    )
    app.add_middleware(ObservedRequests)
    return app


class _Described(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """No route declares the key, since the gate asks for it."""
        document = super().openapi()
        key = {"type": "apiKey", "in": "header", "name": "x-api-key"}
        document["components"]["securitySchemes"] = {"key": key}
        return document | {"security": [{"key": []}]}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as group:
        enforcing = group.create_task(app.state.revocations.enforce())
        yield
        enforcing.cancel()


async def _refuse(_: Request, error: Exception) -> Response:
    return refusal(error)


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    """The router's own refusals hold only the name of their status."""
    asked = f"{request.method} {request.url.path}"
    detail = f"There is no route {asked!r:.140}. GET /openapi.json lists them."
    return refusal(HTTPException(error.status_code, detail, error.headers))
