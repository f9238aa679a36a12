"""Making sure that all the processes of a deployment use one blob store.

Redis forgets what a store has acknowledged. So a wrong URL, or a mount point with nothing mounted,
would lose it. The first write leaves a *mark* in the store, and Redis keeps that mark's name.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from stepwell.blobs.storage import FolderStorage, Storage
from stepwell.core.errors import NotFoundError, UnavailableError

MARKS = "marks"
"""Their namespace. Deployments that share a store have one each."""

Agree = Callable[[str | None], str | None]
"""Gives the deployment's mark. If it has none yet, the one that is offered becomes it."""


class MarkedStorage:
    """A store without the deployment's mark counts as one that is down."""

    def __init__(self, storage: Storage, agree: Agree) -> None:
        self.place, self._storage, self._agree = storage.place, storage, agree
        self._mark: str | None = None
        self._may_be_unmounted = isinstance(storage, FolderStorage)

    def write(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        if not (self._mark or self._agree(None)):
            offer = uuid.uuid4().hex
            self._storage.write(f"{MARKS}/{offer}", [], 0)
            self._agree(offer)
        with self._marked():
            self._storage.write(key, chunks, size)

    def read(self, key: str) -> Iterator[bytes]:
        try:
            yield from self._storage.read(key)
        except NotFoundError:
            self._require_mark()
            raise

    def copy(self, source: str, target: str) -> None:
        with self._marked():
            self._storage.copy(source, target)

    def names(self, namespace: str) -> list[str]:
        with self._marked():
            return self._storage.names(namespace)

    def drop(self, namespace: str) -> None:
        with self._marked():
            self._storage.drop(namespace)

    def _require_mark(self) -> None:
        """Any store will do until the deployment has written to one."""
        if self._mark and not self._may_be_unmounted:
            return
        mark = self._mark or self._agree(None)
        if mark and mark not in self._storage.names(MARKS):
            raise UnavailableError(
                f"The blob store {self.place} is not the one that this deployment uses: it lacks "
                f"{MARKS}/{mark}.",
                "Give every process the same STEPWELL_BLOB_URL, and check that a shared folder is "
                "mounted. If that store is lost for good, create this empty file in the new one.",
            )
        self._mark = mark

    @contextmanager
    def _marked(self) -> Iterator[None]:
        self._require_mark()
        try:
            yield
        except NotFoundError:
            self._require_mark()
            raise
        self._require_mark()
