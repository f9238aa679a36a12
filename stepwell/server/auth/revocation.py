"""Ending a key's open requests when it is revoked. A stream could otherwise go on for days."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.types import Scope

from stepwell.client.internal.keys import ApiKeys
from stepwell.core.errors import StepwellError


class Revocations:
    """This server's open requests, each of which ends if its key is revoked."""

    def __init__(self, keys: ApiKeys) -> None:
        self._keys = keys
        self._open: dict[asyncio.Timeout, Scope] = {}

    @asynccontextmanager
    async def until_revoked(self, scope: Scope) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as cutoff:
                self._open[cutoff] = scope
                yield
        except TimeoutError:
            if not cutoff.expired():
                raise
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED, "The API key has been revoked. Use another."
            ) from None
        finally:
            del self._open[cutoff]

    async def enforce(self) -> None:
        """Until cancelled. It also looks after each reconnection, when news may have been lost."""
        heard = asyncio.Event()
        with self._keys.listening(heard.set):
            while await heard.wait():
                heard.clear()
                with suppress(StepwellError):
                    self._cut({key.id for key in await self._keys.list() if key.revoked_at})

    def _cut(self, revoked: set[str]) -> None:
        for cutoff, scope in self._open.items():
            caller = scope.get("state", {}).get("caller")
            if caller and caller.key and caller.key.id in revoked and not cutoff.expired():
                cutoff.reschedule(0)
