"""Removing one user from every store, and saying what became of their data."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from stepwell.config.settings import Settings
from stepwell.core.arguments import checked_name
from stepwell.core.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    StepwellError,
    UnavailableError,
    describe,
)
from stepwell.core.loops import all_to_the_end
from stepwell.embedded import locks
from stepwell.embedded.home import FOLDER
from stepwell.embedded.purges import PurgeRequests
from stepwell.memory.wire import MAX_NAME_CHARACTERS
from stepwell.runtime.backend import Tenant
from stepwell.runtime.files import namespaces
from stepwell.runtime.langgraph_api.assistants import Assistants
from stepwell.runtime.records import Record
from stepwell.runtime.runs import files, threads
from stepwell.runtime.schedules import schedules
from stepwell.runtime.signals import signals

_THREADS_AT_ONCE = 50
_ROUNDS = 10

_IN_REDIS = "schedules, assistants, threads, runs, files and signals"
_IN_MEMORY = "memories, store items and logged queries"

_LEFT_ALONE = (
    "Any earlier backup or export. Erase the user again after you restore one.",
    "Any memory of a group or ingested document that tells of the user, and any API key of theirs.",
    "Any signal that names no user and has reached no run of theirs, until it expires.",
    "Whatever logs, traces and model providers have kept.",
)
_PURGE_REDIS = (
    "Redis keeps the deleted bytes in its files. Run BGREWRITEAOF, and BGSAVE if it takes "
    "snapshots, on the primary and on each replica. Then delete its older snapshots."
)
_PURGE_BLOBS = (
    "If the blob store keeps versions or snapshots of what is deleted, have it drop them."
)
_PURGE_QDRANT = (
    "The Qdrant server keeps the deleted bytes in its log and segments until it rewrites them. "
    "To be sure of that, copy the points into new collections and drop the old ones. Then delete "
    "its older snapshots."
)


class Erased(Record):
    """The result of erasing a user: what was deleted, and what is left."""

    memories: int = 0
    """How many memories were deleted."""
    store_items: int = 0
    """How many items of LangGraph's store were deleted."""
    queries: int = 0
    """How many logged queries of the documents were deleted."""
    schedules: int = 0
    """How many schedules were deleted."""
    assistants: int = 0
    """How many assistants of LangGraph's API were deleted."""
    threads: int = 0
    """How many threads were deleted."""
    runs: int = 0
    """How many runs were deleted."""
    stopped_runs: int = 0
    """How many of those runs had not ended."""
    checkpoints: int = 0
    """How many checkpoints were deleted."""
    files: int = 0
    """How many files were deleted, not counting their earlier versions."""
    events: int = 0
    """How many events were deleted."""
    signals: int = 0
    """How many signals were deleted."""

    found: bool
    """Whether anything was held under exactly this name."""
    summary: str
    """The outcome in words, for a person."""
    remains: list[str]
    """The copies that no request returns, and what an erase leaves alone."""
    to_do: list[str]
    """What the operator must do: undo effects that were left, and purge the deleted bytes."""


def counts_of(erased: Erased) -> dict[str, int]:
    """By the words that a person is shown."""
    return {name.replace("_", " "): count for name, count in erased if type(count) is int}


async def erase(tenant: Tenant, user: str) -> Erased:
    checked_name(user, "user", MAX_NAME_CHARACTERS)  # Memory takes longer ids than runs do.
    erasure = _Erasure(tenant, user)
    try:
        await erasure.run()
    except Exception as error:
        is_specific = isinstance(error, StepwellError) and type(error) is not StepwellError
        raise (type(error) if is_specific else UnavailableError)(erasure.account(error)) from error
    return erasure.result()


class _Erasure:
    def __init__(self, tenant: Tenant, user: str) -> None:
        self._tenant, self._user, self._settings = tenant, user, tenant.backend.settings
        self._counts: Counter[str] = Counter()
        self._left = f"{_IN_REDIS}, and their {_IN_MEMORY}"
        self._qdrant = ""
        self._not_undone: dict[str, str] = {}

    async def run(self) -> None:
        """Runs make memories, so they go first. One that began meanwhile may have recalled some."""
        memory = self._tenant.backend.memory
        await self._erase_state()
        for _ in range(_ROUNDS):
            self._left = _IN_MEMORY
            self._qdrant = self._qdrant or (await memory.health())["qdrant"]
            self._counts.update(await memory.erase(self._tenant.name, self._user))
            self._left = "runs that began during the erase, with what those have remembered"
            if not await self._erase_state():
                return
        raise ConflictError("New runs of the user keep arriving.", "Stop whatever submits them.")

    async def _erase_state(self) -> bool:
        """Says whether there was any. Schedules make runs, so they go first."""
        tenant, user, counts = self._tenant, self._user, self._counts
        before = counts.total()
        try:
            for schedule in await schedules.ids(tenant, lambda owner: owner == user):
                counts["schedules"] += await schedules.delete(tenant, schedule)
            assistants = Assistants(tenant)
            for assistant in await assistants.ids([user]):
                await assistants.delete(assistant, user)
                counts["assistants"] += 1
            while some := await threads.oldest_ids(tenant, user, _THREADS_AT_ONCE):
                await all_to_the_end(map(self._delete, some))
            while count := await signals.erase(tenant, user):
                counts["signals"] += count
            await namespaces.drop_all_deleted(tenant)
        finally:
            # Even with nothing to delete: the file also holds what has expired.
            if self._settings.redis_url is None:
                PurgeRequests(self._settings.home / "redis").add()
        return counts.total() > before

    async def _delete(self, thread: str) -> None:
        count = 0
        with suppress(InvalidInputError, NotFoundError):  # Erasing needs no encryption key.
            count = len(await files.list_files(self._tenant, thread))
        deleted = vars(await threads.delete(self._tenant, thread, spares_undo=False))
        self._not_undone |= deleted.pop("not_undone")
        self._counts.update(deleted, threads=1, files=count)

    def account(self, error: Exception) -> str:
        return (
            f"The erase of {self._user!r} did not finish. Deleted so far: {_listed(self._counts)}. "
            f"What may remain: their {self._left}. The cause: {describe(error).rstrip('.')}. "
            "Then erase the user again."
        )

    def result(self) -> Erased:
        user, found = self._user, any(self._counts.values())
        summary = (
            f"Erased {user!r}. No request returns their data any more."
            if found
            else f"Nothing is held under the name {user!r} in the tenant {self._tenant.name!r}. "
            "A name must match exactly, in case and in spaces."
        )
        remains = [*self._bytes_that_remain(), *_LEFT_ALONE]
        return Erased(
            **self._counts, found=found, summary=summary, remains=remains, to_do=list(self._to_do())
        )

    def _bytes_that_remain(self) -> Iterator[str]:
        stores = {"Redis": not self._settings.redis_url, "Qdrant": self._qdrant == "embedded"}
        if embedded := " and ".join(name for name in stores if stores[name]):
            yield (
                f"Deleted bytes in the files of the embedded {embedded}, until they are purged: "
                "within an hour, or at the next stop. No later `stepwell backup` holds them."
            )
        if outside := " and ".join(name for name in stores if not stores[name]):
            yield f"Deleted bytes in the files of the outside {outside}, until you purge them."

    def _to_do(self) -> Iterator[str]:
        for run, skill in self._not_undone.items():
            yield f"Run {run} of {skill!r} was deleted with effects not undone. Undo them by hand."
        if self._settings.redis_url:
            yield _PURGE_REDIS
        if self._qdrant != "embedded":
            yield _PURGE_QDRANT
        if self._settings.blob_url:
            yield _PURGE_BLOBS
        for folder in _old_copies(self._settings):
            yield f"Delete {folder}/ under STEPWELL_HOME, which holds an older copy of the stores."


def _old_copies(settings: Settings) -> Iterator[str]:
    """What a restore has set aside, and what a killed backup or restore has left."""
    yield from sorted(path.name for path in settings.home.glob("replaced-*"))
    workspace = settings.home / FOLDER / "workspace"
    if workspace.exists() and not locks.is_held(workspace.with_suffix(".lock")):
        yield f"{FOLDER}/workspace"


def _listed(counts: Mapping[str, int]) -> str:
    parts = (f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items() if count)
    return ", ".join(parts) or "nothing"
