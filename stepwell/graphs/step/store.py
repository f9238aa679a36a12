"""LangGraph's store: as a step sees it, and as the memory service keeps it."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, Self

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

from stepwell.core.errors import GrantError, InvalidInputError
from stepwell.core.json.plain import plain
from stepwell.core.loops import block_on
from stepwell.core.process import budget
from stepwell.core.text import clean_text
from stepwell.graphs.host import Host
from stepwell.graphs.journal.attempt import active, current_attempt
from stepwell.graphs.journal.recording import looked_up, looked_up_blocking
from stepwell.graphs.step.store_index import embed
from stepwell.memory.connection import MemoryConnection
from stepwell.memory.permits import Lease, Writes
from stepwell.memory.store import messages
from stepwell.memory.store.messages import decode, encode, lies_under
from stepwell.skills.reading.folder import SkillFolder
from stepwell.skills.reading.manifest import Manifest, shared_access
from stepwell.skills.reading.project_file import Store

_STORE = "the store"
_INDEXED_CHARACTERS = 8000
_EMBEDDED_TEXTS = 256
_DEFAULTS = Store()
_READS: dict[str, Any] = {kind.__name__: kind for kind in (GetOp, SearchOp, ListNamespacesOp)}


class StepStore(BaseStore):
    """`runtime.store`, of a step or a factory. It needs grants, and a step's read is a lookup."""

    def __init__(
        self, store: BaseStore, skill: str, manifest: Manifest, *, only_in_steps: bool = False
    ) -> None:
        self._only_in_steps = only_in_steps
        self._store, self._skill, self._manifest = store, skill, manifest
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config

    @classmethod
    def of(cls, host: Host) -> Self:
        return cls(host.store, host.run.skill, host.manifest, only_in_steps=True)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with _looking_up():
            ops = self._granted(ops)
            batch = partial(self._store.batch, ops)
            return _noted(ops, looked_up_blocking(_STORE, _as_data(ops), batch))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        with _looking_up():
            ops = self._granted(ops)
            batch = partial(self._store.abatch, ops)
            return _noted(ops, await looked_up(_STORE, _as_data(ops), batch))

    async def read_again(self, kind: str, arguments: dict[str, Any]) -> None:
        """Repeat a read that was noted among a step's lookups."""
        if conditions := arguments.get("match_conditions"):
            arguments["match_conditions"] = tuple(MatchCondition(*each) for each in conditions)
        await self.abatch([_READS[kind](**arguments)])

    def _granted(self, ops: Iterable[Op]) -> list[Op]:
        if self._only_in_steps or active.get():
            current_attempt("runtime.store")
        for op in (ops := list(ops)):
            needed, namespace = "write" if isinstance(op, PutOp) else "read", namespace_of(op)
            shared = shared_access(namespace, self._manifest.shared_store)
            if shared and shared not in (needed, "write"):
                name = json.dumps(".".join(namespace), ensure_ascii=False)
                raise self._refusal(
                    f"write the shared namespace {name}", f'{name} = "write"  under [shared_store]'
                )
            if not shared and self._manifest.memory not in (needed, "write"):
                raise self._refusal(f"{needed} memory", f'memory = "{needed}" ')
        return ops

    def _refusal(self, action: str, line: str) -> Exception:
        cause = f"no grant to {action}."
        remedy = f"Add  {line} to skills/{self._skill}/skill.toml and publish again."
        if attempt := active.get():
            return attempt.error(cause, remedy, GrantError)
        return GrantError(f"Skill {self._skill!r} has {cause}", remedy)


def namespace_of(op: Op) -> tuple[str, ...]:
    """The namespace in or under which an operation works."""
    if isinstance(op, ListNamespacesOp):
        prefixes = (it.path for it in op.match_conditions or () if it.match_type == "prefix")
        return tuple(next(prefixes, ()))
    return tuple(op.namespace_prefix if isinstance(op, SearchOp) else op.namespace)


def _as_data(ops: list[Op]) -> list[list[Any]]:
    return [[type(op).__name__, *op] for op in ops]


def _looking_up() -> AbstractContextManager[Any]:
    return attempt.looking_up() if (attempt := active.get()) else nullcontext()


def _noted(ops: list[Op], results: list[Result]) -> list[Result]:
    attempt = active.get()
    for op, result in zip(ops, results, strict=True):
        if attempt and not isinstance(op, PutOp):
            arguments = op._asdict()
            if conditions := arguments.get("match_conditions"):
                arguments["match_conditions"] = list(map(list, conditions))
            items: list[Any] = result if isinstance(result, list) else [result]
            found = ((it.namespace, it.key, it.value) if hasattr(it, "key") else it for it in items)
            attempt.note_lookup(type(op).__name__, arguments, found)
    return results


class UserStore(BaseStore):
    """LangGraph's store on the memory service: one user's space, and what the tenant shares."""

    supports_ttl = True

    def __init__(
        self,
        service: MemoryConnection,
        tenant: str,
        user: str | None,
        lease: Lease | None = None,
        *,
        skill: SkillFolder | None = None,
        shared: Iterable[str] = (),
        all_shared: Callable[[], Awaitable[set[str]]] | None = None,
    ) -> None:
        """`skill` brings its shared namespaces, and its project's `store` section.

        `all_shared` gives those of every skill. It may not write one that only others list.
        """
        self._all_shared = all_shared
        self._connection, self._tenant, self._user, self._lease = service, tenant, user, lease
        self._skill = skill
        names = {*shared, *(skill.manifest.shared_store if skill else ())}
        self._shared = [tuple(name.split(".")) for name in sorted(names)]
        self.options = skill.project_file.store if skill and skill.project_file else _DEFAULTS
        self._index, ttl = self.options.index, self.options.ttl
        self.ttl_config = {"default_ttl": ttl.default_ttl, "refresh_on_read": ttl.refresh_on_read}

    def is_shared(self, namespace: tuple[str, ...]) -> bool:
        return any(lies_under(namespace, path) for path in self._shared)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return block_on(self._connection.loop, self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        for op in ops:
            validate_op_namespace(op)
        await self._spare_others([op.namespace for op in ops if isinstance(op, PutOp)])
        # As in LangGraph's own stores, the reads of a batch do not see its writes.
        writes = Writes(self._connection, self._tenant, self._user, self._lease)
        shared_writes = writes.about(None)
        puts = [await self._put_request(op) for op in ops if isinstance(op, PutOp)]
        results = [None if isinstance(op, PutOp) else await self._read(op) for op in ops]
        for put in puts:
            await (writes if put.user else shared_writes).send("/v1/store/put", put)
        return results

    async def _spare_others(self, written: list[tuple[str, ...]]) -> None:
        """Shared items lie in the space of the runs that have no user."""
        unlisted = [namespace for namespace in written if not self.is_shared(namespace)]
        if self._user is not None or not (unlisted and self._all_shared):
            return
        for name in await self._all_shared():
            if any(lies_under(namespace, name.split(".")) for namespace in unlisted):
                quoted = json.dumps(name, ensure_ascii=False)
                raise GrantError(
                    f"The skill has no grant to write the shared namespace {quoted}.",
                    f'Add  {quoted} = "write"  under [shared_store] in its skill.toml, or give '
                    "the run a user.",
                )

    def _place(self, namespace: tuple[str, ...]) -> dict[str, Any]:
        user = None if self.is_shared(namespace) else self._user
        return {"tenant": self._tenant, "user": user, "namespace": namespace}

    def _under(self, prefix: tuple[str, ...]) -> dict[str, Any]:
        below = [path for path in self._shared if lies_under(prefix, path[: len(prefix)])]
        return self._place(prefix) | {"shared": below}

    async def _vectors(self, texts: list[str], *, is_query: bool) -> messages.Vectors | None:
        return await embed(self._skill, texts, is_query=is_query) if self._skill else None

    async def _read(self, op: GetOp | SearchOp | ListNamespacesOp) -> Result:
        if isinstance(op, ListNamespacesOp):
            return await self._namespaces(op)
        if isinstance(op, GetOp):
            get = messages.Get.of(**self._place(op.namespace), key=op.key, refresh=op.refresh_ttl)
            found = await self._connection.request("/v1/store/get", get)
            return Item(**await _item_fields(found)) if found else None
        search = messages.Search.of(
            **self._under(op.namespace_prefix),
            filter=encode(op.filter) if op.filter else None,
            query=op.query,
            query_vector=await self._vectors([op.query] if op.query else [], is_query=True),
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
        everything = messages.Under.of(**self._under(()))
        namespaces = {
            tuple(namespace[: op.max_depth])
            for namespace in await self._connection.request("/v1/store/namespaces", everything)
            if all(_fits(namespace, condition) for condition in op.match_conditions or ())
        }
        return sorted(namespaces)[op.offset : op.offset + op.limit]

    async def _put_request(self, op: PutOp) -> messages.Put:
        if not isinstance(op.value, Mapping | None):
            raise InvalidInputError(
                f"A stored value must be a dict, not a {type(op.value).__name__}.",
                "Wrap it in one.",
            )
        value = None if op.value is None else encode(op.value)
        paths = self._index.fields if op.index is None else op.index
        texts = _texts(op.value, paths or ["$"]) if self._index.embed and paths is not False else []
        return messages.Put.of(
            **self._place(op.namespace),
            key=op.key,
            value=value,
            text=_indexed_text(op._replace(index=paths)),
            vectors=await self._vectors(texts, is_query=False),
            ttl_minutes=op.ttl,
        )


def _texts(value: Mapping[str, Any] | None, paths: list[str]) -> list[str]:
    """What a project's own embedder gets, each by itself."""
    if value is None:
        return []
    value = plain(value)
    texts = (text for path in paths for text in get_text_at_path(value, path) if text)
    return [text[:_INDEXED_CHARACTERS] for text in islice(texts, _EMBEDDED_TEXTS)]


def _indexed_text(op: PutOp) -> str | None:
    if op.value is None or op.index is False:
        return None
    if op.index in (None, ["$"]):
        texts: Iterable[str] = _words(op.value)
    else:
        texts = (text for path in op.index or () for text in get_text_at_path(op.value, path))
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
    step = 1 if condition.match_type == "prefix" else -1
    return lies_under(namespace[::step], condition.path[::step])


async def _item_fields(found: dict[str, Any]) -> dict[str, Any]:
    await budget.charge(budget.weight_of_values(found["value"].encode()))
    return {
        "namespace": tuple(found["namespace"]),
        "key": found["key"],
        "value": decode(found["value"]),
        "created_at": datetime.fromtimestamp(found["created"], UTC),
        "updated_at": datetime.fromtimestamp(found["updated"], UTC),
    }
