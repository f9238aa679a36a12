"""A skill's fleet-wide `concurrency`: each of its running steps holds one leased slot."""

import asyncio
import json
import uuid

from stepwell.db.keys import decode, encode
from stepwell.runtime.backend import Backend
from stepwell.runtime.fleet.queue import Wakeup
from stepwell.runtime.scripts import script


class SkillSlots:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._held: dict[str, tuple[str, int]] = {}
        self._in_turn = asyncio.Lock()

    async def acquire(self, skill: str, limit: int, waiter: Wakeup | None = None) -> str | None:
        """A slot, if one is free. If none is, `waiter` is sent again when its turn has come."""
        slot = uuid.uuid4().hex
        place = json.dumps(waiter._replace(ticket="")) if waiter else ""
        async with self._in_turn:  # A call that must be sent again would otherwise be overtaken.
            if not await self._call("acquire", skill, limit, slot, place):
                return None
        self._held[slot] = (skill, limit)
        return slot

    async def release(self, slot: str) -> None:
        await self._call("release", *self._held.pop(slot), slot)

    async def renew(self) -> None:
        await asyncio.gather(*(self._call("renew", *of, slot) for slot, of in self._held.items()))

    async def reclaim(self) -> None:
        """Pass on the slots of workers that died."""
        key = self._backend.fleet.keys.key("slots")
        contended = await self._backend.database.execute("HGETALL", key)
        for skill, limit in contended.items():
            await self._call("reclaim", decode(skill.decode()), int(limit))

    async def _call(
        self, action: str, skill: str, limit: int, slot: str = "", waiter: str = ""
    ) -> bool:
        backend = self._backend
        lease = int(backend.settings.lease_seconds * 1000)
        granted, called = await backend.database.call(
            script("slots"), backend.fleet.keys, action, encode(skill), slot, waiter, limit, lease
        )
        await backend.queue.send(Wakeup(*json.loads(place)) for place in called)
        return bool(granted)
