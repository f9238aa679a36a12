"""Logging what a run streams so that a reader gets each chunk once, whichever worker dies."""

import threading
from collections import Counter
from typing import Any

from stepwell.core.errors import InvalidInputError
from stepwell.core.json.plain import fingerprint, plain
from stepwell.core.loops import run_on
from stepwell.runtime.langgraph_api.segments.log import SegmentLog
from stepwell.runtime.langgraph_api.segments.segments import Segments
from stepwell.runtime.runs import chunks
from stepwell.runtime.runs.chunks import CHUNK, MessagePacker
from stepwell.runtime.worker.delivery.event_log import EventLog
from stepwell.runtime.worker.delivery.lease import Lease


class ChunkLog:
    """A run's streamed chunks. Each is stored before the next checkpoint, so a crash loses none.

    A replay from that checkpoint streams some again, and those that the log has are left out.
    """

    def __init__(self, lease: Lease, events: EventLog, asked: dict[str, Any]) -> None:
        self.modes = frozenset(mode.removesuffix("-tuple") for mode in asked["modes"])
        self.subgraphs: bool = asked["subgraphs"]
        self._lease, self._events = lease, events
        self._messages = MessagePacker()
        self._logged: Counter[str] = Counter()
        self._has_first_values = False
        self._lock = threading.Lock()

    async def replay_from(self, checkpoint: str | None) -> None:
        is_first_delivery = self._lease.record.ticket == 1
        if self.modes and not is_first_delivery:
            await run_on(self._lease.tenant.backend.database.loop, self._read_back(checkpoint))

    def write(self, namespace: tuple[str, ...], mode: str, data: Any, task: str | None) -> None:
        with self._lock:
            if mode == "values" and not namespace and self._has_first_values:
                self._has_first_values = False
                return
            try:
                chunk = self._as_stored(namespace, mode, data, task)
            except InvalidInputError:
                mode, chunk = "gap", {"data": {"reason": "too_large", "mode": mode}}
            if self._logged and self._logged[identity := _identity(CHUNK + mode, chunk)]:
                self._logged[identity] -= 1
            else:
                self._events.emit(CHUNK + mode, None, chunk)

    def note_pause(self, values: Any, output_keys: list[str] | None) -> None:
        self._events.emit(
            chunks.PAUSED, None, {"values": plain(values), "output_keys": output_keys}
        )

    async def before_checkpoint(self, namespace: str, checkpoint: str) -> None:
        if not namespace:
            self._events.emit(chunks.CHECKPOINT, None, {"id": checkpoint})
        await self._events.flush()

    def _as_stored(
        self, namespace: tuple[str, ...], mode: str, data: Any, task: str | None
    ) -> dict[str, Any]:
        chunk: dict[str, Any] = {"ns": list(namespace)} if namespace else {}
        if mode != "messages":
            return chunk | {"data": plain(data)} | ({"task": task} if mode == "custom" else {})
        message = plain(data[0])
        if self._messages.is_open(message):
            chunk = {"id": message["id"], "changes": self._messages.pack(message)}
        else:
            chunk["data"] = [message, plain(data[1])]
        self._messages.note(message)
        return chunk

    async def _read_back(self, checkpoint: str | None) -> None:
        lease, tenant = self._lease, self._lease.tenant
        [[*_, segment]] = await Segments(tenant).of_runs(lease.thread, lease.run)
        async for _, header, packed in SegmentLog(tenant).backwards(lease.run, segment.start, None):
            kind = header["type"]
            # A model that is called again writes another message, under another id.
            if kind.startswith(CHUNK) and kind not in (f"{CHUNK}messages", chunks.PAUSED):
                chunk = await tenant.payloads.get(lease.thread, packed)
                if kind != chunks.CHECKPOINT:
                    self._logged[_identity(kind, chunk)] += 1
                elif chunk["id"] == checkpoint:
                    self._has_first_values = True
                    return


def _identity(kind: str, chunk: dict[str, Any]) -> str:
    """Without what differs in a replay: the time, and the note that a result was stored."""
    data = chunk.get("data")
    varying = {f"{CHUNK}debug": "timestamp", f"{CHUNK}updates": "__metadata__"}.get(kind)
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if key != varying}
    return fingerprint(kind, chunk.get("ns"), chunk.get("task"), data)
