"""A tenant that exists for one case, and holds only that case's memories."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.core.loops import run_on
from stepwell.improve.cases import Case
from stepwell.memory.connection import MemoryConnection
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.facts.messages import Remember

_FIELDS = ("text", "kind", "key", "valid_from", "expires_at", "metadata")


class Scratch:
    """It stands between the case and the memory service, so that no write lands after the end."""

    def __init__(self, service: MemoryConnection, case: Case) -> None:
        self.tenant = f"eval-{uuid.uuid4().hex}"
        self.loop = service.loop
        self.connection = cast(MemoryConnection, self)
        self._service, self._case = service, case
        self._sent: list[asyncio.Task[Any]] = []
        self._is_open = True

    async def request(self, path: str, body: object = None) -> Any:
        return await run_on(self.loop, self._send(path, body))

    async def seed(self) -> None:
        client = MemoryClient(self.connection, self.tenant)
        for memory in self._case.memories:
            await client.remember(**_fields(memory), user=self._case.user)

    async def remove(self) -> None:
        self._is_open = False
        if not self._sent:
            return  # A skill without memory must not start the service.
        await asyncio.gather(*self._sent, return_exceptions=True)
        await self._service.erase(self.tenant, self._case.user)
        client = MemoryClient(self._service, self.tenant)
        for group in self._case.groups:
            for memory in await client.history(group=group):
                await client.forget(memory.id, group=group)

    async def _send(self, path: str, body: object) -> Any:
        if not self._is_open:
            raise ConflictError("The case is over, and its memories are gone.")
        self._sent.append(asyncio.create_task(self._service.request(path, body)))
        return await asyncio.shield(self._sent[-1])


@asynccontextmanager
async def scratch_tenant(service: MemoryConnection, case: Case) -> AsyncIterator[Scratch]:
    scratch = Scratch(service, case)
    try:
        yield scratch
    finally:
        removal = asyncio.create_task(scratch.remove())
        try:
            await asyncio.shield(removal)
        finally:
            await removal  # Ctrl-C may come in the middle of it.


def check_memory(memory: str | dict[str, Any], case: Case) -> None:
    fields = _fields(memory)
    for unknown in fields.keys() - _FIELDS:
        raise InvalidInputError(
            f"A memory has no field {unknown!r:.80}.", f"Use {', '.join(_FIELDS)} or needed."
        )
    Remember.of(**fields, tenant="eval", user=case.user)


def _fields(memory: str | dict[str, Any]) -> dict[str, Any]:
    given = {"text": memory} if isinstance(memory, str) else memory
    return {field: value for field, value in given.items() if field != "needed"}
