"""LangGraph's store: as a step sees it, and as the memory service keeps it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
    validate_op_namespace,
)

from stepwell.core.errors import InvalidInputError
from stepwell.core.loops import block_on
from stepwell.core.process import budget
from stepwell.core.text import clean_text
from stepwell.graphs.journal.attempt import Attempt, current_attempt
from stepwell.graphs.step.context import require_memory
from stepwell.memory.connection import MemoryConnection
from stepwell.memory.permits import Lease, Writes
from stepwell.memory.store import messages
from stepwell.memory.store.messages import decode, encode

_INDEXED_CHARACTERS = 8000
_READS: dict[str, Any] = {kind.__name__: kind for kind in (GetOp, SearchOp, ListNamespacesOp)}


class StepStore(BaseStore):
    """`runtime.store`. It outlives the run, so it needs the memory grant. A read is a lookup."""

    def __init__(self, store: BaseStore) -> None:
        self._store = store
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with _asking().looking_up():
            ops = _granted(ops)
            return _noted(ops, self._store.batch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        with _asking().looking_up():
            ops = _granted(ops)
            return _noted(ops, await self._store.abatch(ops))

    async def read_again(self, kind: str, arguments: dict[str, Any]) -> None:
        """Repeat a read that was noted among a step's lookups."""
        if conditions := arguments.get("match_conditions"):
            arguments["match_conditions"] = tuple(MatchCondition(*each) for each in conditions)
        await self.abatch([_READS[kind](**arguments)])


def _granted(ops: Iterable[Op]) -> list[Op]:
    ops = list(ops)
    for op in ops:
        attempt = current_attempt("runtime.store")
        require_memory(attempt, "write" if isinstance(op, PutOp) else "read")
    return ops


def _asking() -> Attempt:
    return current_attempt("runtime.store", may_have_ended=True)


def _noted(ops: list[Op], results: list[Result]) -> list[Result]:
    for op, result in zip(ops, results, strict=True):
        if not isinstance(op, PutOp):
            arguments = op._asdict()
            if conditions := arguments.get("match_conditions"):
                arguments["match_conditions"] = list(map(list, conditions))
            items: list[Any] = result if isinstance(result, list) else [result]
            found = ((it.namespace, it.key, it.value) if hasattr(it, "key") else it for it in items)
            _asking().note_lookup(type(op).__name__, arguments, found)
    return results


class UserStore(BaseStore):
    """LangGraph's store on the memory service, inside one user's space."""

    supports_ttl = True

    def __init__(
        self, service: MemoryConnection, tenant: str, user: str | None, lease: Lease | None = None
    ) -> None:
        self._connection = service
        self._space = {"tenant": tenant, "user": user}
        self._writes = partial(Writes, service, tenant, user, lease)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return block_on(self._connection.loop, self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        for op in ops:
            validate_op_namespace(op)
        # As in LangGraph's own stores, the reads of a batch do not see its writes.
        writes = self._writes()
        puts = [self._put_request(op) for op in ops if isinstance(op, PutOp)]
        results = [None if isinstance(op, PutOp) else await self._read(op) for op in ops]
        for put in puts:
            await writes.send("/v1/store/put", put)
        return results

    async def _read(self, op: GetOp | SearchOp | ListNamespacesOp) -> Result:
        if isinstance(op, ListNamespacesOp):
            return await self._namespaces(op)
        if isinstance(op, GetOp):
            get = messages.Get.of(
                **self._space, namespace=op.namespace, key=op.key, refresh=op.refresh_ttl
            )
            found = await self._connection.request("/v1/store/get", get)
            return Item(**await _item_fields(found)) if found else None
        search = messages.Search.of(
            **self._space,
            namespace=op.namespace_prefix,
            filter=encode(op.filter) if op.filter else None,
            query=op.query,
            limit=op.limit,
            offset=op.offset,
            refresh=op.refresh_ttl,
        )
        items: list[SearchItem] = []
        while True:
            page = await self._connection.request("/v1/store/search", search)
            for found in page:
                items.append(SearchItem(**await _item_fields(found), score=found["score"]))
            is_cut = sum(len(found["value"]) for found in page) >= messages.PAGE_CHARACTERS
            if len(items) >= op.limit or not is_cut:
                return items
            search.offset, search.limit = op.offset + len(items), op.limit - len(items)

    async def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        everything = messages.InSpace.of(**self._space, namespace=())
        namespaces = {
            tuple(namespace[: op.max_depth])
            for namespace in await self._connection.request("/v1/store/namespaces", everything)
            if all(_fits(namespace, condition) for condition in op.match_conditions or ())
        }
        return sorted(namespaces)[op.offset : op.offset + op.limit]

    def _put_request(self, op: PutOp) -> messages.Put:
        if not isinstance(op.value, Mapping | None):
            raise InvalidInputError(
                f"A stored value must be a dict, not a {type(op.value).__name__}.",
                "Wrap it in one.",
            )
        return messages.Put.of(
            **self._space,
            namespace=op.namespace,
            key=op.key,
            value=None if op.value is None else encode(op.value),
            text=_indexed_text(op),
            ttl_minutes=op.ttl,
        )


def _indexed_text(op: PutOp) -> str | None:
    if op.value is None or op.index is False:
        return None
    if op.index is None:
        texts: Iterable[str] = _words(op.value)
    else:
        texts = (text for path in op.index for text in get_text_at_path(op.value, path))
    indexed = ""
    for text in texts:  # Paths may name the same text any number of times.
        if len(indexed := f"{indexed} {text}") > _INDEXED_CHARACTERS:
            break
    return clean_text(indexed[1 : _INDEXED_CHARACTERS + 1]).strip() or None


def _words(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _words(list(value.items()))
    elif isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _words(each)
    elif isinstance(value, str):
        yield value


def _fits(namespace: list[str], condition: MatchCondition) -> bool:
    size = len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[::-1][:size][::-1]
    return len(part) == size and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, part, strict=True)
    )


async def _item_fields(found: dict[str, Any]) -> dict[str, Any]:
    await budget.charge(budget.weight_of_values(found["value"].encode()))
    return {
        "namespace": tuple(found["namespace"]),
        "key": found["key"],
        "value": decode(found["value"]),
        "created_at": datetime.fromtimestamp(found["created"], UTC),
        "updated_at": datetime.fromtimestamp(found["updated"], UTC),
    }
