"""The server's routes, behind its gate."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from stepwell.runtime.backend import Backend
from stepwell.server import status
from stepwell.server.access import Access
from stepwell.server.gate import Gate
from stepwell.server.refusals import refusal

_ROUTERS = [
    status.router,
]


def create_app(backend: Backend, *, is_on_loopback: bool) -> FastAPI:
    settings = backend.settings
    app = FastAPI(
        title="Stepwell",
        version=version("stepwell"),
        docs_url=None,  # FastAPI's two pages load their scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.state.backend = backend
    app.state.access = access = Access(backend, is_on_loopback=is_on_loopback)
    for router in _ROUTERS:
        app.include_router(router)
    app.add_middleware(Gate, access=access, max_body_bytes=settings.max_body_bytes)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["content-location", "location", "retry-after", "x-pagination-next"],
    )
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    return refusal(error)
