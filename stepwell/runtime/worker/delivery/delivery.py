"""One stay of a run on a worker: from taking it, to its end, its next wait or its hand-over."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from traceback import format_exception
from typing import Any

import structlog
from redis.exceptions import RedisError

from stepwell.core.errors import FencedError, StepwellError, UnavailableError, describe
from stepwell.core.loops import run_on
from stepwell.core.secrets import known_secrets, masked, secrets_among
from stepwell.db.scripts import Duration, script
from stepwell.graphs.drift_sample import DriftSample
from stepwell.graphs.engine.bodies import EFFECT_PATIENCE_SECONDS
from stepwell.graphs.engine.execution import (
    Execution,
    Failed,
    Outcome,
    Paused,
    Request,
    Succeeded,
    Unfinished,
)
from stepwell.graphs.engine.undoing import Undoing
from stepwell.graphs.host import Host, QuickSteps, RunInfo, Slot, Usage
from stepwell.graphs.journal.attempt import failed_step
from stepwell.memory.facts.client import BoundMemory
from stepwell.memory.knowledge.client import BoundKnowledge
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import Fence
from stepwell.runtime.langgraph_api.segments.segments import Segments
from stepwell.runtime.runs import undone
from stepwell.runtime.runs.program import Program
from stepwell.runtime.runs.submission import span_attributes
from stepwell.runtime.worker.delivery import stalled_undo
from stepwell.runtime.worker.delivery.event_log import ChunkLog, EventLog, RecordingLog
from stepwell.runtime.worker.delivery.files import RedisFiles
from stepwell.runtime.worker.delivery.graph_loop import GraphLoop
from stepwell.runtime.worker.delivery.host import MemoryLease, Permissions, RedisCache
from stepwell.runtime.worker.delivery.journal import RedisJournal
from stepwell.runtime.worker.delivery.lease import Lease, hand_back, retrying
from stepwell.runtime.worker.delivery.parking import park
from stepwell.telemetry import metrics, tracing

log = structlog.get_logger()

_STOP_SECONDS = 2
_AGAIN_SECONDS = 0.5

RELEASE_SECONDS = EFFECT_PATIENCE_SECONDS + 5
"""How long a delivery that was told to stop may take to release its run."""

_OUTCOMES = {Succeeded: "succeeded", Failed: "failed", Paused: "waiting", Unfinished: "released"}

_waits = metrics.timings("queue_wait_seconds", "Time from ready to taken.", "queue")


class Delivery:
    def __init__(
        self, lease: Lease, graph_loop: GraphLoop, slot: Slot, *, one_step: bool = False
    ) -> None:
        self.lease = lease
        self._graph_loop, self._slot, self._one_step = graph_loop, slot, one_step
        record = lease.record
        self._usage = Usage(record.seconds, record.tokens, record.cost)
        self._drift_sample = DriftSample(record.drift_sample)
        self._events = EventLog(lease, self._usage, self._drift_sample, graph_loop.loop)
        self._memory_lease = MemoryLease(lease)
        self._permissions = Permissions(lease)
        self._request: dict[str, Any] = {}
        self._secrets: list[str] = []
        self._execution: Execution | None = None
        self._is_undoing = record.undo == "undoing"
        self._is_draining = False
        self._stopped = asyncio.Event()

    def drain(self) -> None:
        """Hand the run over as soon as its present steps have ended."""
        self._is_draining = True
        if self._execution:
            self._execution.drain()

    def stop(self) -> None:
        """Hand the run over as soon as its effects in flight have ended."""
        if self._execution:
            self._execution.stop()
        if not self._stopped.is_set():
            log.info("run stopping", run=self.lease.run, tenant=self.lease.tenant.name)
        self._stopped.set()

    async def run(self) -> None:
        lease = self.lease
        with structlog.contextvars.bound_contextvars(
            run=lease.run, thread=lease.thread, skill=lease.record.skill
        ):
            known_secrets.set(self._secrets)
            log.info("run taken", tenant=lease.tenant.name, epoch=lease.fence.epoch)
            try:
                async with _observed(lease) as span:
                    _note_outcome(span, await self._conclude(await self._outcome()))
            except FencedError:
                log.warning("run lost: it was taken over or deleted, or a first try released it")

    async def _outcome(self) -> Outcome:
        work = asyncio.create_task(self._execute())
        watch = asyncio.create_task(self._until_stuck())
        rescue = asyncio.create_task(self._events.rescue())
        try:
            await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
            outcome = work.result() if work.done() else Unfinished()
        finally:
            for task in (work, watch, rescue):
                task.cancel()
        await self._memory_lease.close()
        return outcome

    async def _until_stuck(self) -> None:
        """A step that blocks its loop hears no cancellation. The fence makes it harmless."""
        await self._stopped.wait()
        give_up = time.monotonic() + EFFECT_PATIENCE_SECONDS
        while self._execution and self._execution.has_effects_in_flight:
            if time.monotonic() > give_up:
                return
            await asyncio.sleep(0.02)
        await asyncio.sleep(_STOP_SECONDS)

    async def _execute(self) -> Outcome:
        lease = self.lease
        try:
            first = await lease.tenant.payloads.get(lease.thread, lease.request)
            self._request = await Segments(lease.tenant).in_force(lease.record, first)
            self._secrets += secrets_among(self._request.get("auth_user"))
            await self._permissions.check(self._request["groups"])
            journal = await RedisJournal.read(lease)
            with closing(RedisFiles(lease, journal, first.get("files"))) as files:
                if self._is_undoing:
                    return await self._undo(journal, files)
                return await run_on(self._graph_loop.loop, self._perform(journal, files))
        except FencedError:  # Also what a cancelled run gets for its next effect.
            return Unfinished()
        except Exception as error:  # noqa: BLE001 - another delivery would only meet it again
            return Failed(describe(error), error)

    async def _undo(self, journal: RedisJournal, files: RedisFiles) -> Outcome:
        """An undo never fails its run. What it cannot get past, it asks a person about."""
        run = self.lease.run
        if self.lease.record.stalled:
            cause = "Its workers died, or could not store their work, several times in a row."
            return stalled_undo.question(journal, run, cause)
        if await stalled_undo.give_up_if_told(journal, run):
            return Unfinished()
        try:
            return await run_on(self._graph_loop.loop, self._perform(journal, files))
        except FencedError:
            raise
        except Exception as error:  # noqa: BLE001 - such as a version that cannot be imported
            return stalled_undo.question(journal, run, describe(error))

    async def _perform(self, journal: RedisJournal, files: RedisFiles) -> Outcome:
        """On the graphs' loop."""
        lease, record = self.lease, self.lease.record
        async with AsyncExitStack() as stack:
            loaded = await stack.enter_async_context(self._graph_loop.program(record.version))
            store = loaded.store(lease.tenant, record.user, self._memory_lease)
            request = loaded.request(self._request, record.assistant, record.user)
            if loaded.skill.folder.project:
                stack.enter_context(self._acting(request))
            program = await stack.enter_async_context(
                loaded.configured(request, store=store, thread_id=lease.thread, run_id=lease.run)
            )
            if program is not loaded:  # The context's schema may be known only now.
                request = program.request(self._request, record.assistant, record.user)
            project = program.skill.folder.project_file
            if minutes := project and project.checkpointer.ttl.minutes_to_deletion:
                await _default_thread_ttl(lease.tenant, lease.fence, minutes * 60)
            checkpointer = program.checkpointer(self.lease.tenant, self.lease.fence)
            checkpointer.outbox = files.outbox
            await self._prepare_thread(checkpointer, files)
            host = self._host(program, checkpointer, journal, files)
            kind = Undoing if self._is_undoing else Execution
            self._execution = execution = kind(program.graph, host, request)
            if self._is_draining or self._stopped.is_set():
                return Unfinished()
            if self._one_step:
                execution.drain(after_a_step=True)
            return await execution.run()

    def _acting(self, request: Request) -> AbstractContextManager[None]:
        """A run that this one starts through the API has its user, and depends on its key."""
        record, stored = self.lease.record, self._request
        tenant = replace(
            self.lease.tenant, api_key=record.api_key or None, auth_user=stored.get("auth_user")
        )
        asker = (request.config or {})["configurable"].get("langgraph_auth_user")
        return self._graph_loop.acting_for(tenant, record.user, tuple(stored["groups"]), asker)

    async def _prepare_thread(self, checkpointer: RedisCheckpointer, files: RedisFiles) -> None:
        lease = self.lease
        if lease.discards and not self._is_undoing:
            await checkpointer.delete_runs(lease.thread, lease.discards)
            await lease.forget_discards()
        origin = self._request.get("origin")
        if origin and not await checkpointer.find_id(lease.thread, None):
            await files.fork(origin["thread"], origin["checkpoint"])
            await checkpointer.fork(origin["thread"], origin["checkpoint"], lease.thread)
        if self._request.get("goes_on") and not self._is_undoing:
            start = self._request.get("checkpoint")
            await undone.check_start(lease.tenant, checkpointer, lease.thread, start)
        await files.begin()

    def _host(
        self,
        program: Program,
        checkpointer: RedisCheckpointer,
        journal: RedisJournal,
        files: RedisFiles,
    ) -> Host:
        lease, backend = self.lease, self.lease.tenant.backend
        tenant, user, groups = lease.tenant.name, lease.record.user, tuple(self._request["groups"])
        skill, version = lease.record.skill, lease.record.version
        records = program.skill.folder.manifest.record_for_replay and not self._is_undoing
        return Host(
            run=RunInfo(lease.run, tenant, user, groups, lease.thread, skill, version),
            manifest=program.skill.folder.manifest,
            settings=backend.settings,
            loop=backend.database.loop,
            checkpointer=checkpointer,
            store=program.store(lease.tenant, user, self._memory_lease),
            journal=journal,
            files=files,
            file_steps=program.file_steps,
            events=self._events,
            slot=self._slot,
            memories=BoundMemory(backend.memory, tenant, user, groups, self._memory_lease),
            knowledge=BoundKnowledge(backend.memory, tenant, user, groups, self._memory_lease),
            cache=RedisCache(lease),
            is_pinned=program.skill.folder.pinned,
            code=program.skill.use,
            restrict=self._permissions.restrict,
            skills=backend.live_skills,
            chunks=self._chunk_log(checkpointer),
            recorder=RecordingLog(lease, self._events) if records else None,
            parked=lease.parked,
            usage=self._usage,
            drift_sample=DriftSample() if self._is_undoing else self._drift_sample,
            # After a crash, the log must show which step is at work if there is another.
            quick_steps=program.quick_steps if lease.record.crashes == 0 else QuickSteps(),
            retries=lease.record.retries,
        )

    def _chunk_log(self, checkpointer: RedisCheckpointer) -> ChunkLog | None:
        if "stream" not in self._request:
            return None
        chunks = ChunkLog(self.lease, self._events, self._request["stream"])
        if chunks.modes:
            checkpointer.before_put = chunks.before_checkpoint
        return chunks

    async def _conclude(self, outcome: Outcome) -> Outcome:
        """Store the outcome, or else why it cannot be stored. Gives the one that was.

        The lease is kept meanwhile: one that ran out would count as a crash of the step.
        """
        patience = self.lease.tenant.backend.settings.lease_seconds
        while True:
            await self._store_events()
            try:
                await retrying(partial(self._store, outcome), "outcome", patience)
                return outcome
            except FencedError:
                raise
            except Exception as error:  # noqa: BLE001 - it becomes the run's error
                failure = Failed(describe(error), error)
            try:
                await self._store(failure)
                return failure
            except (RedisError, UnavailableError):
                if self._stopped.is_set():
                    raise
            await asyncio.sleep(_AGAIN_SECONDS)

    async def _store_events(self) -> None:
        try:
            await self._events.flush()
        except FencedError:
            raise
        except Exception as error:  # noqa: BLE001 - it must not keep the run from ending
            log.error("the run's last events are not stored", error=describe(error))

    async def _store(self, outcome: Outcome) -> None:
        match outcome:
            case Succeeded(output):
                await self.lease.succeed(output, self._drift_sample.record())
                log.info("run succeeded")
            case Failed(error, cause):
                await self.lease.fail(
                    error, self._drift_sample.record(failed_step(cause) if cause else None)
                )
                lines = [] if isinstance(cause, StepwellError | None) else format_exception(cause)
                details = {"exception": masked("".join(lines))} if lines else {}
                log.error("run failed", error=error, **details)
            case Paused(pauses, waits):
                await park(self.lease, pauses, waits, self._request)
                kinds = {it.kind for it in pauses} | {it.kind for it in waits.values()}
                log.info("run waits", on=sorted(kinds))
            case Unfinished(refused):
                if status := await hand_back(self.lease.tenant, self.lease.fence, refused):
                    log.info("run undone", status=status)
                else:
                    log.info("run released")


@asynccontextmanager
async def _observed(lease: Lease) -> AsyncIterator[tracing.Span]:
    """Record the spans and metrics of a run's wait in the queue, and of its stay on a worker."""
    record = lease.record
    queue, taken, ready = record.queue, record.taken / 1000, (record.woken or record.taken) / 1000
    _waits.labels(queue).observe(taken - ready)
    if not tracing.is_on():
        yield tracing.Span()
        return
    run = span_attributes(lease.tenant, record.skill, lease.run)
    parent = record.traceparent or await _submit_span(lease, run)
    tracing.start_span(f"queue {queue}", run, parent=parent, at=ready).end(at=taken)
    span = tracing.start_span(f"deliver {record.skill}", run, kind="CONSUMER", parent=parent)
    span.set({"stepwell.version": record.version, "stepwell.takeover": record.crashes > 0})
    with tracing.current(span):
        yield span


def _note_outcome(span: tracing.Span, outcome: Outcome) -> None:
    span.set({"stepwell.outcome": _OUTCOMES[type(outcome)]})
    if isinstance(outcome, Failed):
        span.fail(outcome.cause or "SkillError")


async def _submit_span(lease: Lease, run: tracing.Attributes) -> str:
    """For a producer that does not trace, so that the run's deliveries still make one trace."""
    created = lease.record.created / 1000
    span = tracing.start_span(
        f"submit {lease.record.skill}", run, kind="PRODUCER", parent="", at=created
    )
    span.end(at=created)
    traceparent = span.traceparent or ""
    await _begin_trace(lease.tenant, lease.fence, traceparent)
    return traceparent


@script
async def _default_thread_ttl(tenant: Tenant, fence: Fence, ttl: Duration) -> None:
    """Have the run's thread deleted once it has been idle this long, unless it has its own ttl."""


@script
async def _begin_trace(tenant: Tenant, fence: Fence, traceparent: str) -> None:
    """Store the span that the run's later deliveries go on from."""
