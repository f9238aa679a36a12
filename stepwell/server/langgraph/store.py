"""The SDK's `store`: what a step's `runtime.store` reaches, inside the caller's user."""

from typing import Annotated, Any, Literal

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    SearchOp,
)
from pydantic import Field

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.plain import plain
from stepwell.core.process import budget
from stepwell.graphs.step.store import UserStore
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.responses import Json
from stepwell.server.http.routing import Body, api_router
from stepwell.server.langgraph.listing import MOST, Page

router = api_router("/store", "store")

_Path = Annotated[str, Field(max_length=500)]


class ItemAddress(Body):
    namespace: tuple[str, ...] = Field(min_length=1)
    key: str


class NewItem(ItemAddress):
    value: dict[str, Any]
    index: Literal[False] | Annotated[list[_Path], Field(max_length=100)] | None = None
    """The paths that a search by query reads. Without it, all text is read."""
    ttl: float | None = Field(None, gt=0, le=limits.PAUSE_SECONDS // 60)
    """In minutes."""


class ItemSearch(Page):
    namespace_prefix: tuple[str, ...] = ()
    filter: dict[str, Any] | None = None
    query: str | None = None
    refresh_ttl: bool | None = None


class NamespaceSearch(Page):
    prefix: tuple[str, ...] | None = None
    suffix: tuple[str, ...] | None = None
    max_depth: int | None = Field(None, ge=1, le=MOST)
    limit: int = Field(100, ge=1, le=MOST)


@router.put("/items", status_code=204)
async def put_item(caller: Asking, body: NewItem) -> None:
    await _perform(caller, PutOp(body.namespace, body.key, body.value, body.index, body.ttl))


@router.get("/items")
async def get_item(caller: Asking, namespace: str, key: str, refresh_ttl: bool = True) -> Json:
    """The namespace's labels are joined by dots. An item that does not exist is null."""
    item = await _perform(caller, GetOp(tuple(namespace.split(".")), key, refresh_ttl))
    return Json(item and plain(item.dict()))


@router.delete("/items", status_code=204)
async def delete_item(caller: Asking, body: ItemAddress) -> None:
    await _perform(caller, PutOp(body.namespace, body.key, None))


@router.post("/items/search")
async def search_items(caller: Asking, body: ItemSearch) -> Json:
    refresh = body.refresh_ttl is not False
    op = SearchOp(body.namespace_prefix, body.filter, body.limit, body.offset, body.query, refresh)
    items = await _perform(caller, op)
    return await budget.compute(lambda: Json({"items": [plain(item.dict()) for item in items]}))


@router.post("/namespaces")
async def list_namespaces(caller: Asking, body: NamespaceSearch) -> Json:
    ends = MatchCondition("prefix", body.prefix or ()), MatchCondition("suffix", body.suffix or ())
    op = ListNamespacesOp(ends, body.max_depth, body.limit, body.offset)
    return Json({"namespaces": await _perform(caller, op)})


async def _perform(caller: Caller, op: Op) -> Any:
    app = caller.app
    # Grants bind skills. A caller's own items are theirs to read and write.
    store = UserStore(app.memory_service, app.tenant, caller.user)
    try:
        return (await store.abatch([op]))[0]
    except InvalidNamespaceError as error:
        raise InvalidInputError(
            f"{str(error).rstrip('.'):.300}.", "Correct the namespace."
        ) from None
