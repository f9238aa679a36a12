"""The client's side of the fence: every write about a user carries a permit.

A permit names the user's *era*, which an erase ends. A run's permit also expires. The worker reads
the service's clock, and only then has Redis promise that the run stays its own for some seconds.
The permit is good for half of those, so it has expired before another worker can have the run,
wherever this one froze. The service needs no Redis for that, and the worker's clock plays no part.
"""

import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol, Self

from pydantic import BaseModel

from stepwell.core.errors import FencedError
from stepwell.memory.connection import MemoryConnection
from stepwell.memory.index.points import point_id
from stepwell.memory.wire import ErasedError, Message

# Twice the time that a client waits for a reply.
_LONGEST_LEASE_SECONDS = 240
_READINGS = 4

ERASED = (
    "The user was erased after this write began, so it was refused.",
    "Make it again only if it should outlast the erase.",
)


class Permit(Message):
    """A right to write about one user. Its times are by the service's clock."""

    subject: str | None
    """The user, as `subject_of` names them."""
    era: int
    began: float
    expires: float | None = None


class EraReading(BaseModel):
    """A user's era and the service's clock, read at one moment."""

    now: float
    era: int
    """The time of their last erase in microseconds, or 0."""

    @property
    def seconds_since_erase(self) -> float:
        return self.now - self.era / 1e6


class Lease(Protocol):
    """A worker's right to a run."""

    @property
    def seconds(self) -> float: ...

    async def cover(self, seconds: float, write: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """Keep the run for this long, and then write. Raises `FencedError` if it is lost."""


class _ExpiredError(Exception):
    """The service refused a permit as too old."""


def subject_of(tenant: str, user: str | None) -> str | None:
    return None if user is None else point_id(tenant, user)


class Writes:
    """The writes of one call. Once its user is erased, the service refuses the rest of them."""

    def __init__(
        self,
        connection: MemoryConnection,
        tenant: str,
        user: str | None,
        lease: Lease | None = None,
    ) -> None:
        self._connection, self._tenant, self._lease = connection, tenant, lease
        self._subject = subject_of(tenant, user)
        self._began = time.monotonic()
        self._permit: Permit | None = None

    def about(self, user: str | None) -> Self:
        """The writes that the same call makes about another user."""
        writes = type(self)(self._connection, self._tenant, user, self._lease)
        writes._began = self._began
        return writes

    async def send(self, path: str, request: object) -> Any:
        if self._lease is None:
            return await self._send(path, request, self._permit or await self._renewed(None))
        seconds = self._lease.seconds
        while True:
            # The other half is for the way to Qdrant, and for copies whose clocks differ.
            permit = await self._renewed(seconds / 2)
            try:
                return await self._lease.cover(seconds, partial(self._send, path, request, permit))
            except _ExpiredError:  # The write may only be slow. The lease will tell.
                seconds = max(seconds, min(2 * seconds, _LONGEST_LEASE_SECONDS))

    async def _send(self, path: str, request: object, permit: Permit) -> Any:
        try:
            return await self._connection.request(path, {"request": request, "permit": permit})
        except FencedError:
            raise _ExpiredError from None

    async def _renewed(self, seconds: float | None) -> Permit:
        reading = await (self._read_era() if self._permit else self._read_first_era())
        self._permit = Permit(
            subject=self._subject,
            era=(self._permit or reading).era,
            began=reading.now - self._age(),
            expires=None if seconds is None else reading.now + seconds,
        )
        return self._permit

    async def _read_first_era(self) -> EraReading:
        """The era in which the call began. An erase may overtake an answer that is held up."""
        for _ in range(_READINGS):
            asked = self._age()
            reading = await self._read_era()
            if reading.seconds_since_erase < asked:
                raise ErasedError(*ERASED)
            if reading.seconds_since_erase > self._age():
                break
        return reading  # If it is still unclear, both began within one round trip.

    async def _read_era(self) -> EraReading:
        reply = await self._connection.request("/v1/era", {"subject": self._subject})
        return EraReading(**reply)

    def _age(self) -> float:
        return time.monotonic() - self._began
