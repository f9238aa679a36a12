"""What a client does with a thread's files."""

from collections.abc import AsyncIterator

from stepwell.blobs import contents
from stepwell.blobs.changes import Change
from stepwell.blobs.listing import (
    FOLDER,
    Difference,
    Listing,
    Node,
    apply,
    check_listing,
    checked_path,
    folders_above,
)
from stepwell.blobs.store import in_thread
from stepwell.core.arguments import checked_name
from stepwell.core.errors import ConflictError, NotFoundError
from stepwell.db.scripts import Name, script
from stepwell.runtime.backend import RefusalError, Tenant
from stepwell.runtime.files import log
from stepwell.runtime.files.log import Log
from stepwell.runtime.records import File
from stepwell.runtime.runs.threads import no_such_thread


class OtherUserError(ConflictError):
    """The thread belongs to another user."""


async def _read(tenant: Tenant, thread: str) -> Log:
    if found := await log.read(tenant, checked_name(thread, "thread")):
        return found
    raise no_such_thread(tenant, thread)


def _as_file(path: str, node: Node) -> File:
    return File(path=path, size=node.size, digest=node.content, executable=node.is_executable)


async def list_files(tenant: Tenant, thread: str) -> list[File]:
    listing = (await _read(tenant, thread)).listing()
    return [_as_file(path, node) for path, node in sorted(listing.items()) if node.kind == "file"]


async def open_file(tenant: Tenant, thread: str, path: str) -> tuple[File, AsyncIterator[bytes]]:
    """A file and its content in chunks, which a later change of that path does not affect."""
    path, found = checked_path(path), await _read(tenant, thread)
    node = _node_at(found.listing(), thread, path)
    if node.kind != "file":
        raise NotFoundError(
            f"{path!r} in thread {thread!r} is a {node.kind}.", "List the files, and name one."
        )
    content = tenant.backend.blobs(found.namespace).read(node.content)

    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await in_thread(lambda: next(content, b"")):
            yield chunk

    return _as_file(path, node), chunks()


def _node_at(listing: Listing, thread: str, path: str) -> Node:
    if path not in listing:
        raise NotFoundError(f"Thread {thread!r} has no file {path!r}.", "List its files.")
    return listing[path]


async def put(
    tenant: Tenant, thread: str, path: str, content: object, user: str | None, executable: bool
) -> File:
    """The thread must belong to `user`: with "" to nobody, and with None to anyone."""
    checked_name(thread, "thread")
    path, backend = checked_path(path), tenant.backend
    backend.require_blob_store()
    async with contents.opened(content, backend.settings) as (file, size):
        await backend.fleet.add_tenant(tenant.name)
        while True:
            try:
                proposal = log.new_namespace()
                namespace = await _open_for_files(
                    tenant, thread, user, user is None, proposal, tenant.retention
                )
            except RefusalError:
                raise OtherUserError(
                    f"Thread {thread!r} belongs to another user.", "Choose another thread id."
                ) from None
            found = await log.read(tenant, thread)
            if not found or found.namespace != namespace:  # It was deleted or pruned just now.
                continue
            _check_fit(tenant, found.listing(), path, size)
            # Also if the thread has had this content, so that a put mends a damaged blob.
            blob = await in_thread(backend.blobs(found.namespace).put, file, size)
            node = Node("file", *blob, bool(executable))
            if await _append(tenant, thread, found, {path: node}):
                return _as_file(path, node)


async def check_fit(tenant: Tenant, thread: str, path: str, size: int) -> None:
    """Raise what `put` would for a file of that size, as the workspace is now."""
    found = await log.read(tenant, checked_name(thread, "thread"))
    _check_fit(tenant, found.listing() if found else {}, checked_path(path), size)


def _check_fit(tenant: Tenant, listing: Listing, path: str, size: int) -> None:
    blocking = [folder for folder in folders_above(path) if listing.get(folder, FOLDER) != FOLDER]
    for other in [path] if listing.get(path) == FOLDER else blocking:
        raise ConflictError(
            f"{path!r} cannot be a file, since {other!r} is a {listing[other].kind}.",
            "Delete that first, or choose another path.",
        )
    apply(listing, {path: Node("file", size=size)})
    check_listing(listing, tenant.backend.settings)


async def delete(tenant: Tenant, thread: str, path: str) -> None:
    path = checked_path(path)
    while True:
        listing = (found := await _read(tenant, thread)).listing()
        _node_at(listing, thread, path)
        doomed: Difference = {it: None for it in listing if f"{it}/".startswith(f"{path}/")}
        if await _append(tenant, thread, found, doomed):
            return


async def _append(tenant: Tenant, thread: str, found: Log, files: Difference) -> bool:
    change = log.pack(tenant, Change("put", files))
    return await _put_files(tenant, thread, found.namespace, change, tenant.retention)


@script
async def _open_for_files(
    tenant: Tenant,
    thread: Name,
    user: Name | None,
    is_anyones: bool,
    proposal: str,
    lifetime: int,
) -> str:
    """Create the thread if need be, and give its namespace. It refuses another user's."""


@script
async def _put_files(
    tenant: Tenant, thread: Name, namespace: str, change: bytes, lifetime: int
) -> bool:
    """False, with nothing changed, if the thread no longer has that namespace."""
