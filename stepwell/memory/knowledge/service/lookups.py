"""Whether a query needs a lookup at all, by the router that was tuned for its collection."""

import math
from collections.abc import Sequence

import structlog

from stepwell.core.errors import ConflictError
from stepwell.core.text import clean_text
from stepwell.memory.index.embedder import Embedder
from stepwell.memory.index.filters import HasId, all_of
from stepwell.memory.knowledge.messages import (
    KeepRouter,
    LookupRouter,
    Query,
    Skip,
    space_of,
)
from stepwell.memory.knowledge.service.store import Store

log = structlog.get_logger()

FORMAT = 1


def need(router: LookupRouter, vector: Sequence[float]) -> float:
    """How much the query resembles those that needed the collection, from 0 to 1."""
    logit = sum(weight * value for weight, value in zip(router.weights, vector, strict=True))
    return (1 + math.tanh((logit / (math.hypot(*vector) or 1) + router.bias) / 2)) / 2


class Lookups:
    """The tuned routers. Each lies in its collection's record, and goes or is backed up with it."""

    def __init__(self, store: Store, embedder: Embedder) -> None:
        self._store, self._embedder = store, embedder
        self._reported: set[str] = set()

    async def keep(self, request: KeepRouter) -> None:
        await self._store.require(request)
        if (router := request.router) and router.embedder != self._embedder.name:
            raise ConflictError(
                "The embedder changed while the router was tuned.", "Tune it again."
            )
        stored = {"router": router.model_dump_json() if router else "", "router_format": FORMAT}
        await self._store.heads.set_payload(all_of(HasId([space_of(request)])), stored)

    async def skip(self, query: Query) -> Skip | None:
        """Why a lookup is needless. None if it is needed, or if the router cannot be used."""
        if (router := await self._router(query)) is None:
            return None
        score = need(router, await self._embedder.embed_query(clean_text(query.query)))
        return Skip(need=score, threshold=router.threshold) if score < router.threshold else None

    async def _router(self, query: Query) -> LookupRouter | None:
        records = await self._store.heads.get([space := space_of(query)])
        if not (records and (stored := records[0].payload.get("router"))):
            return None
        if records[0].payload["router_format"] == FORMAT:
            router = LookupRouter.model_validate_json(stored)
            if router.embedder == self._embedder.name:
                return router
        if space not in self._reported:
            self._reported.add(space)
            log.warning(
                "A router is ignored: it was tuned for another embedder or by a newer Stepwell",
                collection=query.collection,
                remedy="Run `stepwell tune router --collection` again.",
            )
        return None
