"""Writing a run's events and chunks, in order and in batches, without holding up its steps."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextvars import Context
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

from stepwell.core.errors import FencedError, InvalidInputError
from stepwell.core.json.plain import fingerprint, snapshot, to_json
from stepwell.core.loops import run_on, running_loop
from stepwell.db.keys import encode
from stepwell.db.scripts import Verbatim, script
from stepwell.graphs.drift_sample import DriftSample
from stepwell.graphs.host import StepRef, Usage
from stepwell.graphs.recorded import Recorded
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.langgraph_api.segments.log import SegmentLog
from stepwell.runtime.langgraph_api.segments.segments import Segments
from stepwell.runtime.runs import chunks, recordings
from stepwell.runtime.runs.chunks import CHUNK, MessagePacker
from stepwell.runtime.runs.tokens import TokenBatch
from stepwell.runtime.worker.delivery.lease import Lease, retrying

_BATCH = 500
_RESCUE_SECONDS = 0.25
_RECORDING = "recording"

_TOKENS = frozenset({"token", chunks.MESSAGES, f"{CHUNK}events"})
"""The types of event that come with each token of a model."""
_TOKENS_APART_SECONDS = 0.05
_TIMES_IF_BUSY = 3
_BUSY = 0.5
"""The share of its time that a loop works, above which its writes hold up other runs."""
_CHUNK_FOLLOWS_SECONDS = 0.001
"""Time for a model's thread to add a token's chunk, before another thread writes the token."""

_Event = tuple[float, str, StepRef | None, dict[str, Any] | TokenBatch]
_Writer = asyncio.Task[Exception | None]


class EventLog:
    """One delivery's events, on their way to the run's log.

    The graphs' loop writes what is emitted there, so a step's end travels with its writes. The
    worker's own loop writes the rest, and whatever a blocked graphs' loop is sitting on. Events are
    numbered, and the script passes over those that it has, so the two need not take turns.

    A reply's first token is written at once. A later one that comes just after a write waits a
    moment for more, since a write costs worker, Redis, server and client far more than a token.
    On a busy loop it waits longer. Tokens that wait together are numbered as one event.
    """

    def __init__(
        self,
        lease: Lease,
        usage: Usage,
        drift_sample: DriftSample,
        graphs_loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._lease, self._usage, self._drift_sample = lease, usage, drift_sample
        self._own_loop, self._graphs_loop = asyncio.get_running_loop(), graphs_loop
        self._patience = lease.tenant.backend.settings.lease_seconds
        self._lock = threading.Lock()
        self._stored = 0
        self._due = 0
        """How many events are to be stored without waiting for more."""
        self._written_at = 0.0
        self._last_tokens: TokenBatch | None = None
        """The last event, if it is tokens and no writer has seen it, so that it can still grow."""
        self._replies: set[str] = set()
        """The calls of a model whose first token has come."""
        self._gathering: set[asyncio.AbstractEventLoop] = set()
        """The loops that are about to write the tokens so far."""
        self._unstored: list[_Event] = []
        self._unstored_drift_sample = ""
        self._writers: dict[object, _Writer] = {}
        self._is_fenced = False

    def emit(self, type: str, step: StepRef | None, data: dict[str, Any]) -> None:
        if self._is_fenced:
            return
        can_wait = type in _TOKENS
        with self._lock:
            if type != "token":
                self._last_tokens = None
                self._unstored.append((time.monotonic(), type, step, data))
            elif self._last_tokens and self._last_tokens.add(data["call"], data["text"]):
                return  # It goes with the tokens before it.
            else:
                self._last_tokens = tokens = TokenBatch(data["call"], data["text"])
                self._unstored.append((time.monotonic(), type, step, tokens))
                can_wait = tokens.call in self._replies
                self._replies.add(tokens.call)
            here = running_loop()
            loop = self._graphs_loop if here is self._graphs_loop else self._own_loop
            if not can_wait:
                self._due = self._stored + len(self._unstored)
            elif loop in self._gathering:
                return
            else:
                self._gathering.add(loop)
        write = self._gather_tokens if can_wait else self._write_more
        if loop is not here:
            delay = _CHUNK_FOLLOWS_SECONDS if type == "token" else 0
            loop.call_soon_threadsafe(loop.call_later, delay, write)
        elif type != "step_started" or loop is self._own_loop:
            write()  # A start waits for a flush, or for the step's next event.

    def add_to_token(self, packer: MessagePacker, chunk: dict[str, Any]) -> bool:
        """Put the chunk just packed into the last event, if that is a token with room for one."""
        with self._lock:
            tokens = self._last_tokens
            return bool(tokens and tokens.add_chunk(packer.for_token(chunk, tokens.texts[-1])))

    async def flush(self) -> None:
        """If it fails, the events are kept, and the next write begins with them."""
        if running_loop() not in (self._graphs_loop, self._own_loop):
            return await run_on(self._own_loop, self.flush())
        emitted = self._make_due()
        while self._stored < emitted and (writer := self._write_more()):
            if failure := await asyncio.shield(writer):
                raise failure
        if self._is_fenced:
            raise FencedError("This worker no longer holds the run.")
        return None

    async def rescue(self) -> NoReturn:
        """Run it on the worker's own loop, for as long as steps do."""
        while True:
            emitted = self._emitted()
            await asyncio.sleep(_RESCUE_SECONDS)
            if self._stored < emitted:
                self._make_due()
                self._write_more()

    def _emitted(self) -> int:
        with self._lock:
            return self._stored + len(self._unstored)

    def _make_due(self) -> int:
        with self._lock:
            self._due = self._stored + len(self._unstored)
            return self._due

    def _gather_tokens(self) -> None:
        self._write_tokens(time.monotonic(), time.thread_time())

    def _write_tokens(self, since: float, worked_before: float) -> None:
        loop, now = asyncio.get_running_loop(), time.monotonic()
        apart = _tokens_apart(waited=now - since, worked=time.thread_time() - worked_before)
        if (wait := self._written_at + apart - now) > 0:
            loop.call_later(wait, self._write_tokens, since, worked_before)
            return
        self._gathering.discard(loop)
        self._make_due()
        self._write_more()

    def _write_more(self) -> _Writer | None:
        """The batch that this loop is writing, if there is anything to write."""
        loop = asyncio.get_running_loop()
        if loop not in self._writers and self._stored < self._due and not self._is_fenced:
            # In a context of its own, or it would count as a branch of the step.
            self._writers[loop] = loop.create_task(self._write_batch(), context=Context())
        return self._writers.get(loop)

    async def _write_batch(self) -> Exception | None:
        with self._lock:
            first, events = self._stored, self._unstored[:_BATCH]
            self._written_at = time.monotonic()
            if len(events) == len(self._unstored):
                self._last_tokens = None
            drift_sample = self._unstored_drift_sample = (
                self._drift_sample.unsaved() or self._unstored_drift_sample
            )
        try:
            await retrying(
                partial(self._send, first, events, drift_sample), "events", self._patience
            )
        except Exception as error:  # noqa: BLE001 - `flush` raises it, to whoever can act on it
            self._is_fenced |= isinstance(error, FencedError)
            return error
        else:
            self._note_stored(first + len(events), drift_sample)
        finally:
            del self._writers[asyncio.get_running_loop()]
        self._write_more()
        return None

    def _note_stored(self, count: int, drift_sample: str) -> None:
        with self._lock:
            if count > self._stored:
                del self._unstored[: count - self._stored]
                self._stored = count
                if drift_sample is self._unstored_drift_sample:
                    self._unstored_drift_sample = ""

    async def _send(self, first: int, events: list[_Event], drift_sample: str) -> None:
        lease, packed = self._lease, []
        for (type, step), alike in groupby(events, itemgetter(1, 2)):
            header = _header(type, step)
            for emitted_at, _, _, data in alike:
                if isinstance(data, TokenBatch):
                    packed.append(await self._packed_tokens(header, data))
                    continue
                if type == _RECORDING:
                    stored = recordings.pack(lease.tenant.backend.cipher, **data)
                else:
                    stored = await self._packed(data) if data else b""
                packed.append(_Packed(header, _age(emitted_at), stored))
        tokens, cost = self._usage.tokens, self._usage.cost
        await _log_events(lease.tenant, lease.fence, first, tokens, cost, drift_sample, packed)

    async def _packed_tokens(self, header: bytes, tokens: TokenBatch) -> "_Packed":
        data, count = tokens.data(), len(tokens.texts)
        stored = self._lease.tenant.payloads.pack(data) if count > 1 else await self._packed(data)
        return _Packed(header, _age(tokens.times[-1]), stored, count)

    async def _packed(self, data: dict[str, Any]) -> bytes:
        lease = self._lease
        try:
            return await lease.tenant.payloads.put(lease.thread, data, lease.fence)
        except InvalidInputError as error:  # No later try would store it, nor the events behind it.
            return lease.tenant.payloads.pack({"omitted": str(error)})


def _tokens_apart(*, waited: float, worked: float) -> float:
    """The time between writes, by how much the loop has worked while a token waited."""
    is_busy = worked > _BUSY * max(waited, _TOKENS_APART_SECONDS)
    return _TOKENS_APART_SECONDS * (_TIMES_IF_BUSY if is_busy else 1)


class _Packed(NamedTuple):
    header: bytes
    age: int
    """In milliseconds."""
    data: bytes
    places: int = 1
    """How many it takes in the log, which is one for each of its tokens."""


def _age(moment: float) -> int:
    return int((time.monotonic() - moment) * 1000)


@script
async def _log_events(
    tenant: Tenant,
    fence: Fence,
    before: int,
    tokens: Verbatim[int],
    cost: Verbatim[float],
    drift_sample: str | None,
    events: Iterable[_Packed],
) -> None:
    """`before` counts this delivery's earlier events. The sample is given if it has changed."""


def _header(type: str, step: StepRef | None) -> bytes:
    """The script finds the type at its start."""
    header: dict[str, Any] = {"type": type}
    if step:
        header |= {"step": encode(step.name), "task": step.id}
    if step and type == "step_finished":
        header["is_saved"] = step.is_saved
    return to_json(header)


class RecordingLog:
    """A run's recording. It travels with the events, and so costs no request of its own."""

    def __init__(self, lease: Lease, events: EventLog) -> None:
        self.follows_crash = lease.record.crashes > 0
        self._events = events

    def add(self, calls: Sequence[Recorded], update: Any = None) -> None:
        self._events.emit(_RECORDING, None, {"calls": calls, "update": update})


class ChunkLog:
    """A run's streamed chunks. Each is stored before the next checkpoint, so a crash loses none.

    A replay from that checkpoint streams some again, and those that the log has are left out.
    """

    def __init__(self, lease: Lease, events: EventLog, asked: dict[str, Any]) -> None:
        self.modes = frozenset(mode.removesuffix("-tuple") for mode in asked["modes"])
        self.subgraphs: bool = asked["subgraphs"]
        self._lease, self._events = lease, events
        self._messages = MessagePacker()
        self._can_repeat = bool(self.modes - {"messages"})
        """Whether a replay has chunks to leave out. If not, checkpoints need no mark."""
        self._logged: Counter[str] = Counter()
        self._has_first_values = False
        self._lock = threading.Lock()

    async def replay_from(self, checkpoint: str | None) -> None:
        is_first_delivery = self._lease.record.ticket == 1
        if self._can_repeat and not is_first_delivery:
            await run_on(self._lease.tenant.backend.database.loop, self._read_back(checkpoint))

    def write(self, namespace: tuple[str, ...], mode: str, data: Any, task: str | None) -> None:
        with self._lock:
            if mode == "values" and not namespace and self._has_first_values:
                self._has_first_values = False
                return
            try:
                if mode == "messages":
                    self._write_message(self._messages.pack(namespace, data[0], data[1]))
                    return
                chunk: dict[str, Any] = {"ns": list(namespace)} if namespace else {}
                chunk |= {"data": snapshot(data)} | ({"task": task} if mode == "custom" else {})
            except InvalidInputError:
                mode, chunk = "gap", {"data": {"reason": "too_large", "mode": mode}}
            if self._logged and self._logged[identity := _identity(CHUNK + mode, chunk)]:
                self._logged[identity] -= 1
            else:
                self._events.emit(CHUNK + mode, None, chunk)

    def note_pause(self, values: Any, output_keys: list[str] | None) -> None:
        self._events.emit(
            chunks.PAUSED, None, {"values": snapshot(values), "output_keys": output_keys}
        )

    async def before_checkpoint(self, namespace: str, checkpoint: str) -> None:
        if self._can_repeat and not namespace:
            self._events.emit(chunks.CHECKPOINT, None, {"id": checkpoint})
        await self._events.flush()

    def _write_message(self, chunk: dict[str, Any]) -> None:
        if not ("changes" in chunk and self._events.add_to_token(self._messages, chunk)):
            self._events.emit(chunks.MESSAGES, None, chunk)

    async def _read_back(self, checkpoint: str | None) -> None:
        lease, tenant = self._lease, self._lease.tenant
        [[*_, segment]] = await Segments(tenant).of_runs(lease.thread, lease.run)
        async for entry in SegmentLog(tenant).backwards(lease.run, segment.start, None):
            kind = entry.header["type"]
            # A model that is called again writes another message, under another id.
            if kind.startswith(CHUNK) and kind not in (chunks.MESSAGES, chunks.PAUSED):
                chunk = await tenant.payloads.get(lease.thread, entry.packed)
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
