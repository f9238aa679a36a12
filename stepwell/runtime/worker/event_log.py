"""Writing a run's events, in order and in batches, without holding up its steps."""

import asyncio
import json
from collections import deque
from typing import Any

from stepwell.core.database import Argument
from stepwell.core.keys import encode
from stepwell.core.loops import run_on
from stepwell.graphs.host import StepRef, Usage
from stepwell.graphs.tally import Tally
from stepwell.runtime.worker.claim import Claim

_BATCH = 500

_Event = tuple[str, StepRef | None, dict[str, Any]]


class EventLog:
    def __init__(self, claim: Claim, usage: Usage, tally: Tally) -> None:
        self._claim, self._usage, self._tally = claim, usage, tally
        self._loop = asyncio.get_running_loop()
        self._pending: deque[_Event | asyncio.Future[None]] = deque()
        self._batches = 0
        self._writer: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    def emit(self, type: str, step: StepRef | None, data: dict[str, Any]) -> None:
        if self._failure is None:
            self._pending.append((type, step, data))
            self._loop.call_soon_threadsafe(self._start_writing)

    async def flush(self) -> None:
        await run_on(self._loop, self._flush())

    async def _flush(self) -> None:
        written = self._loop.create_future()
        self._pending.append(written)
        self._start_writing()
        await asyncio.shield(written)
        if self._failure:
            raise self._failure

    def _start_writing(self) -> None:
        if self._pending and (self._writer is None or self._writer.done()):
            self._writer = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while self._pending:
            batch = [self._pending.popleft() for _ in range(min(len(self._pending), _BATCH))]
            events = [item for item in batch if isinstance(item, tuple)]
            try:
                if events and self._failure is None:
                    await self._write(events)
            except Exception as error:  # noqa: BLE001 - `flush` raises it, to whoever can act on it
                self._failure = error
            for item in batch:
                if isinstance(item, asyncio.Future):
                    item.set_result(None)

    async def _write(self, events: list[_Event]) -> None:
        claim = self._claim
        arguments: list[Argument] = []
        for type, step, data in events:
            header: dict[str, Any] = {"type": type}
            if step:
                header |= {"step": encode(step.name), "task": step.id, "is_saved": step.is_saved}
            packed = data and await claim.tenant.payloads.put(claim.thread, data, claim.fence)
            arguments += [json.dumps(header), packed or b""]
        self._batches += 1
        totals = (self._usage.tokens, self._usage.cost, self._tally.unsaved())
        await claim.write("log_events", self._batches, *totals, *arguments)
