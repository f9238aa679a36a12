"""The HTTP app of the memory service.

Routes under /v1 are private to a release. They are `async def`, and take the tenant and all other
users' text in a JSON body. They raise our errors, which `MemoryConnection` raises again.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Annotated, Any

import structlog
from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, StepwellError, UnavailableError
from stepwell.embedded.purges import pause_after
from stepwell.memory.erasure import erasure_router, fence_of
from stepwell.memory.facts.messages import Words
from stepwell.memory.facts.service.extraction import Extractor
from stepwell.memory.facts.service.ledger import Ledger
from stepwell.memory.facts.service.routes import facts_router
from stepwell.memory.guard import Guard, error_response
from stepwell.memory.index.backend import OutageError
from stepwell.memory.index.index import Index
from stepwell.memory.knowledge.service.routes import knowledge_router
from stepwell.memory.store.items import Items
from stepwell.memory.store.routes import store_router
from stepwell.memory.wire import invalid_input, token_of
from stepwell.telemetry import metrics, tracing
from stepwell.telemetry.http import NO_FASTAPI_TELEMETRY, ObservedRequests

log = structlog.get_logger()

_SWEEP_SECONDS = 60
_RETRY_SECONDS = 5
_PROBE_SECONDS = 1


def create_app(index: Index, settings: Settings) -> FastAPI:
    ledger, items, fence = Ledger(index), Items(index), fence_of(index)
    extractor = Extractor.of(ledger, fence, settings) if settings.extract_memories else None

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        chores = [_repeat(items.sweep, _SWEEP_SECONDS), _repeat(fence.sweep, _SWEEP_SECONDS)]
        chores.append(_keep_purging(index))
        if extractor:
            chores.append(_repeat(extractor.run, _RETRY_SECONDS))
        running = asyncio.gather(*chores)
        yield
        await _attempt(index.purge)
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
        await index.aclose()
        tracing.finish_exporting()  # After a signal, uvicorn leaves no time for exit handlers.

    app = FastAPI(lifespan=lifespan, openapi_url=None, telemetry=NO_FASTAPI_TELEMETRY)
    app.add_middleware(Guard, token=token_of(settings))
    app.add_middleware(ObservedRequests)
    for kind in (StepwellError, RequestValidationError, HTTPStatus.BAD_REQUEST, Exception):
        app.add_exception_handler(kind, _refuse)
    app.include_router(_service_router(index, settings))
    app.include_router(facts_router(ledger, fence, extractor))
    app.include_router(store_router(items, fence))
    app.include_router(knowledge_router(index, fence, settings))
    app.include_router(erasure_router(index, fence))
    return app


def _service_router(index: Index, settings: Settings) -> APIRouter:
    router = APIRouter()

    @router.get("/livez")
    async def live() -> str:
        return "live"

    @router.get("/readyz")
    async def ready() -> str:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await index.ping()
        except (TimeoutError, UnavailableError):  # It may quote Qdrant, and anyone may ask this.
            raise OutageError(
                "Qdrant is away or unusable.", "`stepwell doctor` tests it."
            ) from None
        return "ready"

    @router.get("/metrics")
    async def scrape() -> Response:
        return Response(metrics.exposition(), media_type=metrics.CONTENT_TYPE)

    @router.get("/v1/health")
    async def health() -> dict[str, Any]:
        ours, collections = index.embedder.name, await index.embedders()
        return {
            "qdrant": "server" if settings.qdrant_url else "embedded",
            "embedder": ours,
            "collections": list(collections),
            "stale": [name for name, its in collections.items() if its != ours],
        }

    @router.get("/v1/embedder")
    async def embedder() -> str:
        return index.embedder.name

    @router.post("/v1/embed")
    async def embed(
        texts: Annotated[list[Words], Body(embed=True, max_length=1024)],
    ) -> list[list[float]]:
        return await index.embedder.embed(texts)

    @router.post("/v1/embed-query")
    async def embed_query(text: Annotated[str, Body(embed=True)]) -> list[float]:
        return await index.embedder.embed_query(text)

    @router.post("/v1/reindex")
    async def reindex(collection: Annotated[str, Body(embed=True, pattern="^[a-z_]+$")]) -> int:
        return await index.reindex_some(collection)

    return router


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await _attempt(chore)
        await asyncio.sleep(seconds)


async def _keep_purging(index: Index) -> None:
    while True:
        began = time.monotonic()
        has_worked = await _attempt(index.purge)
        await asyncio.sleep(pause_after(time.monotonic() - began, has_worked))


async def _attempt(chore: Callable[[], Awaitable[None]]) -> bool:
    try:
        await chore()
    except Exception:
        log.exception("A background job failed, and will run again", job=chore.__qualname__)
        return False
    return True


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = invalid_input(error.errors()[0])
    if isinstance(error, HTTPException):
        error = InvalidInputError("The body cannot be read.", "Send JSON in UTF-8.")
    if not isinstance(error, StepwellError):  # Starlette logs it once it has been answered.
        error = StepwellError(f"The memory service failed with {error!r}.", "See its log.")
    response = error_response(error)
    if isinstance(error, OutageError):
        response.headers["retry-after"] = "1"
    return response
