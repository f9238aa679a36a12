"""LangGraph's checkpointer interface, on plain Redis commands."""

import re
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterator,
    Sequence,
)
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
)

from stepwell.blobs.store import Blobs, no_blobs
from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace, decode
from stepwell.db.scripts import Argument, Script
from stepwell.graphs.host import PEEK
from stepwell.graphs.private_api.names import Transcript, TranscriptRef
from stepwell.runtime.archive.packs import Packs
from stepwell.runtime.checkpoints import editing, reading, scripts, transcripts, writing
from stepwell.runtime.checkpoints.outbox import Outbox
from stepwell.runtime.checkpoints.recent import Recent
from stepwell.runtime.checkpoints.records import place_in, thread_in
from stepwell.runtime.checkpoints.thread import Bounds, Seen, Thread
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.serialization.serializer import StateSerializer

T = TypeVar("T")
P = ParamSpec("P")

_THREADS_REMEMBERED = 32
_caller_blocks = ContextVar("caller_blocks", default=False)


def _finish(work: Awaitable[T]) -> T:
    """Run `work` on this thread, so that encoding never holds up the database's loop.

    It needs no event loop, because each of its calls to Redis blocks instead of suspending.
    """
    token = _caller_blocks.set(True)
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        _caller_blocks.reset(token)
    raise RuntimeError("A blocking call to the checkpointer awaited something other than Redis.")


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(self, *args, **kwargs))

    # LangGraph reads the signature of `put_writes`.
    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


class _Redis(Partition):
    """Its calls block if the checkpointer's caller does."""

    def call(self, script: Script, /, *arguments: Argument) -> Awaitable[Any]:
        work = self.database.call(script, self.keys, *arguments)
        return self.wait_for(work) if _caller_blocks.get() else work

    async def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return self.database.block(work) if _caller_blocks.get() else await work


class RedisCheckpointer(BaseCheckpointSaver[int]):
    """Stores each long value once per thread, and refuses writes once `fence` is out of date.

    Channel versions are plain counters: a checkpoint refers to its values by their content, so two
    branches can reach the same version without colliding.
    """

    def __init__(
        self,
        database: Database,
        keys: Keyspace,
        serializer: StateSerializer,
        *,
        fence: Fence = UNFENCED,
        recent: Recent | None = None,
        blobs: Callable[[str], Blobs] = no_blobs,
    ) -> None:
        self.serde = serializer
        self._redis = redis = _Redis(database, keys)
        packs, held = Packs(redis, blobs, _caller_blocks.get), recent or Recent()

        # No method, since a cycle of references would keep a run's state until a collection.
        @lru_cache(_THREADS_REMEMBERED)
        def thread(id: str) -> Thread:
            reading = partial(held.reading, keys.key("thread", str(id), "parts"))
            return Thread(str(id), redis, serializer, fence, Seen(), reading, packs)

        self._thread = thread
        self.before_put: Callable[[str, str], Coroutine[Any, Any, None]] | None = None
        """Awaited with the namespace and id of each checkpoint, before it is stored."""
        self.before_writes: Callable[[], Coroutine[Any, Any, None]] | None = None
        """Awaited before a task's writes are stored."""
        self.outbox = Outbox()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, place = self._thread(thread_in(config)), place_in(config)
        peeked, thread.seen.peeked = thread.seen.peeked, {}
        found = peeked[place] if place in peeked else await reading.get(thread, place)
        if PEEK in config["configurable"]:
            thread.seen.peeked = {place: found}
        return found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        address = config["configurable"] if config else {}
        only = address.get("checkpoint_id")
        older_than = get_checkpoint_id(before) if before else None
        if (limit is not None and limit <= 0) or (only and older_than and only >= older_than):
            return
        bounds = Bounds.of(address.get("checkpoint_ns"), only, older_than)
        count = 0
        for thread in [thread_in(config)] if config else await self._all_threads():
            async for found in reading.search(self._thread(thread), bounds, filter, limit):
                yield found
                if (count := count + 1) == limit:
                    return

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        thread = self._thread(thread_in(config))
        return await reading.delta_history(thread, place_in(config), channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        thread = self._thread(thread_in(config))
        return await transcripts.read(thread, place_in(config).namespace, ref)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread = self._thread(thread_in(config))
        if self.before_put:
            await self._redis.wait_for(
                self.before_put(place_in(config).namespace, checkpoint["id"])
            )
        with self.outbox.sending(thread.id, place_in(config).id) as changes:
            return await writing.put(thread, config, checkpoint, metadata, new_versions, changes)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread = self._thread(thread_in(config))
        if self.before_writes:
            await self._redis.wait_for(self.before_writes())
        with self.outbox.sending(thread.id, task_id) as changes:
            await writing.put_writes(thread, config, writes, task_id, task_path, changes)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._thread(thread_id).delete()

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Searches all of the tenant's threads. Prefer `delete_runs`."""
        for thread in await self._all_threads() if run_ids else ():
            await editing.delete_runs(self._thread(thread), set(map(str, run_ids)))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await editing.copy(self._thread(source_thread_id), str(target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` also keeps the ancestors that a `DeltaChannel` is rebuilt from."""
        for thread in thread_ids:
            await editing.prune(self._thread(thread), strategy)

    async def delete_runs(self, thread: str, run_ids: Collection[str]) -> None:
        """Remove the checkpoints and writes that have one of these as their metadata's `run_id`."""
        await editing.delete_runs(self._thread(thread), run_ids)

    async def drop_history(self, thread: str, *, has_journals: bool) -> None:
        """Remove every checkpoint that the thread's next run has no use for."""
        await editing.drop_history(self._thread(thread), has_journals=has_journals)

    async def find_id(self, thread: str, checkpoint_id: str | None) -> str | None:
        """The id of that root checkpoint, or of the latest, without decoding its state."""
        found = await self._thread(thread).record(checkpoint_id)
        return found.place.id if found else None

    def thread(self, thread: str) -> Thread:
        """A thread's records, for a reader who wants less than its whole state."""
        return self._thread(thread)

    async def fork(self, source_thread: str, checkpoint_id: str, target_thread: str) -> None:
        """Copy the history that led to a root checkpoint, and nothing that came of it."""
        await editing.fork(self._thread(source_thread), checkpoint_id, target_thread)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """The serializer has an allow-list of its own, which is always enforced."""
        return self

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        found = self.alist(config, **options)
        with suppress(StopAsyncIteration):
            while True:
                yield _finish(anext(found))

    get_tuple = _blocking(aget_tuple)
    get_delta_channel_history = _blocking(aget_delta_channel_history)
    get_transcript = _blocking(aget_transcript)
    put = _blocking(aput)
    put_writes = _blocking(aput_writes)
    delete_thread = _blocking(adelete_thread)
    delete_for_runs = _blocking(adelete_for_runs)
    copy_thread = _blocking(acopy_thread)
    prune = _blocking(aprune)

    async def _all_threads(self) -> Sequence[str]:
        pattern = re.sub(r"[*?\[\]\\]", r"\\\g<0>", self._redis.keys.base) + "thread:*"
        threads: set[str] = set()
        cursor = "0"
        while True:
            cursor, keys = await scripts.scan(self._redis, cursor, pattern)
            threads.update(
                decode(key.removeprefix(self._redis.keys.base).split(":")[1]) for key in keys
            )
            if cursor == "0":
                return sorted(threads)
