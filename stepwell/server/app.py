"""The server: its routes behind its gate, on a socket."""

import asyncio
import logging
import re
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, Self

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from stepwell.client.internal.app import InternalApp
from stepwell.client.internal.server_app import ServerApp
from stepwell.core.errors import InvalidInputError, StepwellError
from stepwell.core.process.listening import listen, url_of
from stepwell.memory.guard import is_loopback
from stepwell.server import api, console, feedback, files, langgraph, mcp, signals, status
from stepwell.server.auth import discovery
from stepwell.server.auth.access import Access
from stepwell.server.auth.caller import Insider
from stepwell.server.auth.project import ProjectAuth, guarded_skills, own_project
from stepwell.server.gate import Gate, Revocations
from stepwell.server.http.responses import EXPOSED_HEADERS
from stepwell.server.http.routing import refusal
from stepwell.server.projects.bridges import from_inside
from stepwell.server.projects.layers import AfterGate, BeforeGate
from stepwell.server.projects.live import LiveProjects
from stepwell.telemetry.http import NO_FASTAPI_TELEMETRY, ObservedRequests

_SHUTDOWN_SECONDS = 3
"""How long requests may go on after `stop`. A stream that is cut resumes on another server."""

_DEPRECATED_PROTOCOL = re.compile(r"/threads/[^/]+/(commands|stream/events)")

_ROUTERS = [
    status.router,
    discovery.router,
    *api.ROUTERS,
    signals.router,
    feedback.router,
    files.router,
    *langgraph.ROUTERS,
    mcp.router,
    console.router,
]


class Server:
    """The HTTP server on one socket."""

    def __init__(self, app: InternalApp, listener: socket.socket) -> None:
        self.url = url_of(listener)
        self.listener = listener
        routes = create_app(
            ServerApp.of(app), is_on_loopback=is_loopback(listener.getsockname()[0])
        )
        self.project_auth: ProjectAuth = routes.state.access.project
        self.projects: LiveProjects = routes.state.projects
        config = uvicorn.Config(
            routes,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="websockets-sansio",
            ws_max_size=app.settings.max_body_bytes,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._uvicorn = _Uvicorn(config)

    @classmethod
    async def on(cls, app: InternalApp, host: str, port: int) -> Self:
        """Connections are accepted from here on, and answered once `run` is called."""
        await app.check_redis()
        if not (is_loopback(host) or await _asks_who_calls(app)):
            raise InvalidInputError(
                f"On {host or 'every address'}, other machines could read and start every run.",
                "Create a key first, with `stepwell keys create --role admin`.",
            )
        await ServerApp.of(app).restrict_old_threads()
        return cls(app, listen(host, port))

    async def run(self) -> None:
        await self._uvicorn.serve([self.listener])

    def stop(self) -> None:
        logging.getLogger("uvicorn.error").addFilter(_is_no_cut_stream)
        self._uvicorn.should_exit = True


async def _asks_who_calls(app: InternalApp) -> bool:
    if app.settings.oidc_issuer or await app.keys.exist():
        return True
    return bool(await guarded_skills(app.library, await app.skills.list()) or own_project())


def _is_no_cut_stream(record: logging.LogRecord) -> bool:
    """Uvicorn says how many requests it cut, and would add a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's, which may have a worker to stop as well."""
        yield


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
    app.state.projects = projects = LiveProjects(client, app)
    app.add_middleware(AfterGate)
    app.add_middleware(Gate, access, revocations, settings)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=EXPOSED_HEADERS,
    )
    app.add_middleware(BeforeGate, projects, access.project)
    app.add_middleware(ObservedRequests)
    return app


def api_for_worker(tenant: Any) -> Callable[..., ASGIApp]:
    """The API in a worker's process, as a function of a tenant and the rest of an `Insider`."""
    api = create_app(ServerApp(tenant), is_on_loopback=False)

    loop = tenant.backend.database.loop

    def acting_for(tenant: Any, *who: Any) -> ASGIApp:
        return from_inside(api, loop, partial(Insider, ServerApp(tenant), *who))

    return acting_for


class _Described(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """No route declares the key, since the gate asks for it."""
        document = super().openapi()
        key = {"type": "apiKey", "in": "header", "name": "x-api-key"}
        token = {"type": "http", "scheme": "bearer"}
        document["components"]["securitySchemes"] = {"key": key, "token": token}
        return document | {"security": [{"key": []}, {"token": []}]}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with suppress(StepwellError):  # Each request tries again.
        await app.state.projects.refresh()
    async with aclosing(app.state.projects), asyncio.TaskGroup() as group:
        tasks = [group.create_task(app.state.revocations.enforce())]
        tasks.append(group.create_task(app.state.client.state_reader.keep_freeing_versions()))
        if provider := app.state.access.provider:
            tasks.append(group.create_task(provider.follow()))
        yield
        for task in tasks:
            task.cancel()


async def _refuse(_: Request, error: Exception) -> Response:
    return refusal(error)


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    """The router's own refusals hold only the name of their status."""
    asked = f"{request.method} {request.url.path}"
    remedy = "GET /openapi.json lists them."
    if _DEPRECATED_PROTOCOL.fullmatch(request.url.path):
        remedy = (
            "It belongs to the protocol of threads.stream, which LangGraph's SDKs deprecate. Use "
            "the useStream hook of @langchain/langgraph-sdk/react, or the method runs.stream."
        )
    detail = f"There is no route {asked!r:.140}. {remedy}"
    return refusal(HTTPException(error.status_code, detail, error.headers))
