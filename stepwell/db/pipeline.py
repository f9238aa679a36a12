"""One connection for any number of callers on one event loop.

Commands that are sent in the same turn of the loop go out in one write, so Redis gives them one
fsync. redis-py's own pool would spend a connection, a write and a timer on each.
"""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import hiredis
from redis import exceptions
from redis.asyncio import Connection

from stepwell.core.loops import cancel_all
from stepwell.db.safety import Verdict
from stepwell.db.scripts import Argument

Inspect = Callable[[Connection], Awaitable[Verdict]]

REPLY_SECONDS = 30
_INSPECTION_SECONDS = 1
_REPLICA_MILLISECONDS = 1000
_SMALLEST_GROUP, _MOST_GROUPS = 33, 4
_TURNS_APART = 7
"""The turns of the loop that a quick step takes from its replies to its next commands."""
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
    is_new_work: bool
    reply: asyncio.Future[Any]


class _Batch(NamedTuple):
    calls: list[_Call]
    replicas: int
    """How many must have it before its replies are passed on."""


class ReplicasAwayError(exceptions.RedisError):
    """Too few replicas have confirmed a batch, which the primary may well have run."""


class CannotWaitError(exceptions.RedisError):
    """The server refuses WAIT."""


class Pipeline:
    """It inspects its server on connecting, and again each second while it is in use.

    No reply is passed on until as many replicas as the verdict says have all that it rests on.
    """

    def __init__(self, connect: Callable[[], Connection], inspect: Inspect | None) -> None:
        self._connect, self._inspect = connect, inspect
        self._loop = asyncio.get_running_loop()
        self._unsent: list[_Call] = []
        self._has_unsent = asyncio.Event()
        self._session: asyncio.Task[None] | None = None

    def send(
        self, command: tuple[Argument, ...], key: str | None, is_new_work: bool
    ) -> asyncio.Future[Any]:
        """New work is not sent to a server that would lose it."""
        call = _Call(_pack(command), key, is_new_work, self._loop.create_future())
        self._unsent.append(call)
        self._has_unsent.set()
        if self._session is None:
            self._session = self._loop.create_task(self._serve(), context=contextvars.Context())
        return call.reply

    async def aclose(self) -> None:
        await cancel_all([self._session])

    async def _serve(self) -> None:
        """Until the connection fails, which fails every call that is under way."""
        connection = self._connect()
        unanswered: set[asyncio.Future[Any]] = set()
        batches: asyncio.Queue[_Batch] = asyncio.Queue()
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
        batches: asyncio.Queue[_Batch],
        unanswered: set[asyncio.Future[Any]],
    ) -> None:
        verdict, inspect_at = Verdict(), 0.0
        while await self._has_unsent.wait():
            if self._inspect and self._loop.time() >= inspect_at:
                await batches.join()
                async with asyncio.timeout(REPLY_SECONDS):
                    verdict = await self._inspect(connection)
                inspect_at = self._loop.time() + _INSPECTION_SECONDS
            if not connection.is_connected:  # redis-py would connect again, behind the reader.
                raise exceptions.ConnectionError("the connection was lost")
            calls = self._take_unsent(verdict)
            unanswered.update(call.reply for call in calls)
            packed = [call.packed for call in calls]
            key = next((call.key for call in calls if call.key), None)
            replicas = verdict.replicas if key else 0
            if replicas:
                packed.append(_pack(("EVAL", _BARRIER, 1, f"{key}:barrier")))
                packed.append(_pack(("WAIT", replicas, _REPLICA_MILLISECONDS)))
            batches.put_nowait(_Batch(calls, replicas))
            await connection.send_packed_command(b"".join(packed), check_health=False)
            if replicas:
                # Redis runs nothing behind a WAIT, so further batches would each wait in turn.
                await batches.join()

    def _take_unsent(self, verdict: Verdict) -> list[_Call]:
        self._has_unsent.clear()
        calls, self._unsent = self._unsent, []
        for call in calls if verdict.fault else ():
            if call.is_new_work:
                _settle(call.reply, verdict.fault)
        return [call for call in calls if not call.reply.done()]

    async def _read(
        self,
        connection: Connection,
        batches: asyncio.Queue[_Batch],
        unanswered: set[asyncio.Future[Any]],
    ) -> None:
        while True:
            calls, replicas = await batches.get()
            async with asyncio.timeout(REPLY_SECONDS):
                replies = [await _next_reply(connection) for _ in calls]
                if replicas and (failure := await _replication_failure(connection, replicas)):
                    replies = [failure] * len(replies)
            batches.task_done()
            await _pass_on(calls, replies)
            unanswered.difference_update(call.reply for call in calls)


async def _pass_on(calls: list[_Call], replies: list[Any]) -> None:
    """Many go in groups, so that Redis has one group's next commands while the loop serves another.

    Callers that were all woken together would stay in step, and leave each side idle in turn.
    """
    size = max(_SMALLEST_GROUP, math.ceil(len(calls) / _MOST_GROUPS))
    for start in range(0, len(calls), size):
        for _ in range(_TURNS_APART if start else 0):
            await asyncio.sleep(0)
        for call, reply in zip(calls[start : start + size], replies[start:], strict=False):
            _settle(call.reply, reply)


async def _replication_failure(connection: Connection, needed: int) -> Exception | None:
    barrier, count = await _next_reply(connection), await _next_reply(connection)
    if isinstance(barrier, Exception):
        return barrier
    if isinstance(count, exceptions.NoPermissionError) or str(count).startswith("unknown command"):
        return CannotWaitError(str(count))
    if isinstance(count, Exception):
        return count
    if count < needed:
        return ReplicasAwayError(f"{count} of the {needed} replicas that a write waits for answer")
    return None


async def _next_reply(connection: Connection) -> Any:
    try:
        return await connection.read_response()
    except exceptions.ResponseError as refusal:
        return refusal


def _settle(reply: asyncio.Future[Any], outcome: Any) -> None:
    if reply.done():
        return
    if isinstance(outcome, BaseException):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
