"""One connection for any number of callers on one event loop.

Commands that are sent in the same turn of the loop go out in one write, so Redis gives them one
fsync. redis-py's own pool would spend a connection, a write and a timer on each.
"""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

import hiredis
from redis import exceptions
from redis.asyncio import Connection

Argument = bytes | str | int | float

REPLY_SECONDS = 30
_REPLICA_MILLISECONDS = 1000
# WAIT covers only this connection's writes. With one of its own, it also covers what was read, and
# the first try of a command that is sent again and finds its work done.
_BARRIER = """#!lua flags=allow-oom
redis.set_repl(redis.REPL_REPLICA)
redis.call('SET', KEYS[1], '')
redis.call('DEL', KEYS[1])"""

_pack: Callable[[Any], bytes] = hiredis.pack_command  # Its stub allows one argument.


class _Call(NamedTuple):
    packed: bytes
    key: str | None
    reply: asyncio.Future[Any]


class Pipeline:
    """With `replicas`, no reply is passed on until that many have all that it rests on."""

    def __init__(self, connect: Callable[[], Connection], replicas: int) -> None:
        self._connect, self._replicas = connect, replicas
        self._loop = asyncio.get_running_loop()
        self._unsent: list[_Call] = []
        self._has_unsent = asyncio.Event()
        self._session: asyncio.Task[None] | None = None

    def send(self, command: tuple[Argument, ...], key: str | None) -> asyncio.Future[Any]:
        call = _Call(_pack(command), key, self._loop.create_future())
        self._unsent.append(call)
        self._has_unsent.set()
        if self._session is None:
            self._session = self._loop.create_task(self._serve(), context=contextvars.Context())
        return call.reply

    async def aclose(self) -> None:
        if self._session and self._session.cancel():
            await asyncio.wait([self._session])

    async def _serve(self) -> None:
        """Until the connection fails, which fails every call that is under way."""
        connection = self._connect()
        unanswered: set[asyncio.Future[Any]] = set()
        batches: asyncio.Queue[list[_Call]] = asyncio.Queue()
        failure: BaseException = exceptions.ConnectionError("the connection was closed")
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                await connection.connect()  # type: ignore[no-untyped-call]
            async with asyncio.TaskGroup() as group:
                group.create_task(self._write(connection, batches, unanswered))
                group.create_task(self._read(connection, batches, unanswered))
        except* Exception as errors:  # noqa: BLE001 - the callers get it
            failure = errors.exceptions[0]
        finally:
            if isinstance(failure, TimeoutError):
                failure = exceptions.TimeoutError(f"no reply in {REPLY_SECONDS} s")
            unanswered.update(call.reply for call in self._unsent)
            self._unsent, self._session = [], None
            for reply in unanswered:
                _settle(reply, failure)
            await connection.disconnect(nowait=True)

    async def _write(
        self,
        connection: Connection,
        batches: asyncio.Queue[list[_Call]],
        unanswered: set[asyncio.Future[Any]],
    ) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            batch = [call for call in self._unsent if not call.reply.cancelled()]
            self._unsent = []
            unanswered.update(call.reply for call in batch)
            if not connection.is_connected:  # redis-py would connect again, behind the reader.
                raise exceptions.ConnectionError("the connection was lost")
            packed = [call.packed for call in batch] + self._replication_check(batch)
            batches.put_nowait(batch)
            await connection.send_packed_command(b"".join(packed), check_health=False)
            if self._replicas:
                # Redis runs nothing behind a WAIT, so further batches would each wait in turn.
                await batches.join()

    async def _read(
        self,
        connection: Connection,
        batches: asyncio.Queue[list[_Call]],
        unanswered: set[asyncio.Future[Any]],
    ) -> None:
        while True:
            batch = await batches.get()
            async with asyncio.timeout(REPLY_SECONDS):
                replies = [await _next_reply(connection) for _ in batch]
                if self._replicas and _some_key(batch):
                    replies = await self._once_replicated(connection, replies)
            for call, reply in zip(batch, replies, strict=True):
                unanswered.discard(call.reply)
                _settle(call.reply, reply)
            batches.task_done()

    def _replication_check(self, batch: list[_Call]) -> list[bytes]:
        if not self._replicas or not (key := _some_key(batch)):
            return []
        barrier = ("EVAL", _BARRIER, 1, f"{key}:barrier")
        wait = ("WAIT", self._replicas, _REPLICA_MILLISECONDS)
        return [_pack(barrier), _pack(wait)]

    async def _once_replicated(self, connection: Connection, replies: list[Any]) -> list[Any]:
        barrier, count = await _next_reply(connection), await _next_reply(connection)
        refusal = next((each for each in (barrier, count) if isinstance(each, Exception)), None)
        if refusal is None and count >= self._replicas:
            return replies
        shortage = f"{count} of the {self._replicas} replicas in STEPWELL_REDIS_REPLICAS answer"
        return [refusal or exceptions.TimeoutError(shortage)] * len(replies)


async def _next_reply(connection: Connection) -> Any:
    try:
        return await connection.read_response()
    except exceptions.ResponseError as refusal:
        return refusal


def _some_key(batch: list[_Call]) -> str | None:
    return next((call.key for call in batch if call.key), None)


def _settle(reply: asyncio.Future[Any], outcome: Any) -> None:
    if reply.done():
        return
    if isinstance(outcome, BaseException):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
