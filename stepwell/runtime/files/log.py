"""Reading a thread's log of changes, and the stored form of a change."""

import struct
import uuid
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from stepwell.blobs.changes import DROPPED, Change, dropped_from, listing_of
from stepwell.blobs.listing import Listing, Node
from stepwell.core.errors import ConflictError
from stepwell.core.json.plain import from_json, to_json
from stepwell.db.scripts import Name, script
from stepwell.runtime.backend import RefusalError, Tenant
from stepwell.runtime.fence import Fence

_DEFAULTS = {field.name: field.default for field in fields(Change)}
_LOGS_REMEMBERED = 32


class Log(NamedTuple):
    """A thread's changes, and the namespace that holds their blobs if it has one yet."""

    namespace: str
    changes: Sequence[Change]
    current_run: str | None
    """The run whose turn it is on the thread."""
    is_to_move: bool = False
    """Whether a trim has prepared another namespace."""

    def listing(self) -> Listing:
        """The files that a client sees."""
        return listing_of(self.changes, drafts_of=self.current_run)


def pack(tenant: Tenant, change: Change) -> bytes:
    """A change as `append_changes` in Lua takes it. Several may be joined."""
    stored = {name: it for name, it in vars(change).items() if it != _DEFAULTS.get(name, MISSING)}
    sealed = tenant.backend.cipher.seal(to_json(stored))
    return struct.pack(">32sI", change.id.encode(), len(sealed)) + sealed


def nodes_in(stored: dict[str, Any]) -> dict[str, Node | None]:
    return {path: node and Node(*node) for path, node in stored.items()}


def _unpack(tenant: Tenant, sealed: bytes) -> Change:
    stored = from_json(tenant.backend.cipher.open(sealed))
    return Change(**stored | {"files": nodes_in(stored.get("files", {}))})


async def read(tenant: Tenant, thread: str) -> Log | None:
    """None if there is no such thread. Of a log that was read lately, only the news is fetched."""
    remembered, key = tenant.backend.file_logs, tenant.keys.key(thread)
    known: Sequence[Change] = remembered.pop(key, ())
    if not (found := await _read_files(tenant, thread, max(len(known) - 1, 0))):
        return None
    namespace, dropped, items, current_run, is_to_move = found
    news = [_unpack(tenant, item) for item in items]
    if known and (not news or news[0].id != known[-1].id or dropped != dropped_from(known)):
        return await read(tenant, thread)  # It is another log by now.
    remembered[key] = changes = [*(known[:-1] if known else [DROPPED] * dropped), *news]
    for oldest in list(remembered)[:-_LOGS_REMEMBERED]:
        remembered.pop(oldest, None)
    return Log(namespace or "", changes, current_run, is_to_move)


@script
async def _read_files(
    tenant: Tenant, thread: Name, since: int
) -> tuple[str | None, int, list[bytes], str | None, bool] | None: ...


def new_namespace() -> str:
    """Random, so that it says nothing of its thread, and a later thread of that id has another."""
    return uuid.uuid4().hex


async def give_namespace(tenant: Tenant, thread: str, fence: Fence) -> str:
    """The thread's namespace. It is named before any upload, so that none can be forgotten."""
    tenant.backend.require_blob_store()
    try:
        return await _give_namespace(tenant, thread, fence, new_namespace())
    except RefusalError:
        raise ConflictError(f"Thread {thread!r} was deleted while it was given files.") from None


@script
async def _give_namespace(tenant: Tenant, thread: Name, fence: Fence, proposal: str) -> str: ...
