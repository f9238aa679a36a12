"""Hearing that something changed in Redis, for any number of listeners on one connection."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Set
from contextlib import ExitStack, contextmanager, suppress

from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from stepwell.core.loops import cancel_all
from stepwell.db.database import Database

Listener = Callable[[bytes | None], object]
"""Gets each message, and None whenever earlier ones may have been missed."""

_RECHECK_SECONDS = 2
_RECONNECT_SECONDS = 0.2


class Notifications:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: dict[str, set[Listener]] = {}
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def listening(self, channel: str, listener: Listener) -> Iterator[None]:
        self._task = self._task or asyncio.create_task(self._stay_connected())
        self._listeners.setdefault(channel, set()).add(listener)
        self._changed.set()
        try:
            yield
        finally:
            self._listeners[channel].remove(listener)
            if not self._listeners[channel]:
                del self._listeners[channel]
                self._changed.set()

    @contextmanager
    def watching(
        self, *channels: str, recheck: float = _RECHECK_SECONDS, topics: Set[str] | None = None
    ) -> Iterator[Callable[[], Awaitable[None]]]:
        """Gives a function that returns once it is worth looking again.

        With `topics`, it passes over a message that has words, none of which is among them.
        """
        heard = asyncio.Event()

        def hear(message: bytes | None) -> None:
            if topics is None or not message or not topics.isdisjoint(message.decode().split()):
                heard.set()

        async def news() -> None:
            # A connection can die without a word, and only a command would find that out.
            with suppress(TimeoutError):
                async with asyncio.timeout(recheck):
                    await heard.wait()
            heard.clear()

        with ExitStack() as stack:
            for channel in channels:
                stack.enter_context(self.listening(channel, hear))
            yield news

    async def aclose(self) -> None:
        await cancel_all([self._task])

    async def _stay_connected(self) -> None:
        while True:
            try:
                async with (
                    self._database.client() as redis,
                    redis.pubsub() as pubsub,
                    asyncio.TaskGroup() as group,
                ):
                    await pubsub.connect()  # type: ignore[no-untyped-call]
                    group.create_task(self._subscribe(pubsub))
                    await self._hear(pubsub)
            except* (RedisError, OSError):
                await asyncio.sleep(_RECONNECT_SECONDS)

    async def _subscribe(self, pubsub: PubSub) -> None:
        subscribed: set[str] = set()
        while True:
            self._changed.clear()
            wanted = set(self._listeners)
            if new := wanted - subscribed:
                await pubsub.subscribe(*new)
            if old := subscribed - wanted:
                await pubsub.unsubscribe(*old)
            subscribed = wanted
            await self._changed.wait()

    async def _hear(self, pubsub: PubSub) -> None:
        while True:
            message = await pubsub.get_message(timeout=_RECHECK_SECONDS)
            if message and message["type"] in ("message", "subscribe"):
                data = message["data"] if message["type"] == "message" else None
                for listener in list(self._listeners.get(message["channel"].decode(), ())):
                    listener(data)
