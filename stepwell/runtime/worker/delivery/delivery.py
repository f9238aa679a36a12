"""One stay of a run on a worker: from taking it, to its end, its next wait or its hand-over."""

import asyncio
import time
from functools import partial
from typing import Any

import structlog
from redis.exceptions import RedisError

from stepwell.core.errors import FencedError, StepwellError, UnavailableError, describe
from stepwell.core.loops import run_on
from stepwell.graphs.drift_sample import Tally
from stepwell.graphs.engine.bodies import EFFECT_PATIENCE_SECONDS
from stepwell.graphs.engine.execution import (
    Execution,
    Failed,
    Outcome,
    Paused,
    Succeeded,
    Unfinished,
)
from stepwell.graphs.host import Capacity, Host, QuickSteps, RunInfo, Usage
from stepwell.graphs.journal.attempt import failed_step
from stepwell.graphs.step.grants import require_store
from stepwell.graphs.step.store import UserStore
from stepwell.memory.facts.client import BoundMemory
from stepwell.memory.knowledge.client import BoundKnowledge
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.langgraph_api.segments import segments
from stepwell.runtime.runs.program import Program
from stepwell.runtime.worker.delivery.cache import RedisCache
from stepwell.runtime.worker.delivery.chunk_log import ChunkLog
from stepwell.runtime.worker.delivery.event_log import EventLog
from stepwell.runtime.worker.delivery.graph_loop import Stage
from stepwell.runtime.worker.delivery.journal import RedisJournal
from stepwell.runtime.worker.delivery.lease import Claim
from stepwell.runtime.worker.delivery.memory_lease import MemoryLease
from stepwell.runtime.worker.delivery.observing import note_outcome, observed_delivery
from stepwell.runtime.worker.delivery.parking import park
from stepwell.runtime.worker.delivery.permissions import Permissions
from stepwell.runtime.worker.delivery.retrying import retrying

log = structlog.get_logger()

_STOP_SECONDS = 2
_AGAIN_SECONDS = 0.5

RELEASE_SECONDS = EFFECT_PATIENCE_SECONDS + 5
"""How long a delivery that was told to stop may take to release its run."""


class Delivery:
    def __init__(
        self, claim: Claim, stage: Stage, capacity: Capacity, *, one_step: bool = False
    ) -> None:
        self.claim = claim
        self._stage, self._capacity, self._one_step = stage, capacity, one_step
        fields = claim.fields
        self._usage = Usage(
            float(fields["seconds"]), int(fields.get("tokens", 0)), float(fields.get("cost", 0))
        )
        self._tally = Tally(fields.get("tally"))
        self._events = EventLog(claim, self._usage, self._tally, stage.loop)
        self._lease = MemoryLease(claim)
        self._permissions = Permissions(claim)
        self._request: dict[str, Any] = {}
        self._execution: Execution | None = None
        self._is_draining = False
        self._stopped = asyncio.Event()

    def drain(self) -> None:
        """Hand the run over as soon as its present steps have ended."""
        self._is_draining = True
        if self._execution:
            self._execution.drain()

    def stop(self) -> None:
        """Hand the run over as soon as its effects in flight have ended."""
        self._stopped.set()
        if self._execution:
            self._execution.stop()

    async def run(self) -> None:
        claim = self.claim
        with structlog.contextvars.bound_contextvars(
            run=claim.run, thread=claim.thread, skill=claim.skill
        ):
            log.info("run taken", tenant=claim.tenant.name, epoch=claim.fence.epoch)
            try:
                async with observed_delivery(claim) as span:
                    note_outcome(span, await self._conclude(await self._outcome()))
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
        await self._lease.close()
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
        claim = self.claim
        try:
            first = await claim.tenant.payloads.get(claim.thread, claim.request)
            self._request = await segments.in_force(claim.tenant, claim.fields, first)
            await self._permissions.check(self._request["groups"])
            journal = await RedisJournal.read(claim)
            return await run_on(self._stage.loop, self._perform(journal))
        except FencedError:  # Also what a cancelled run gets for its next effect.
            return Unfinished()
        except Exception as error:  # noqa: BLE001 - another delivery would only meet it again
            return Failed(describe(error), error)

    async def _perform(self, journal: RedisJournal) -> Outcome:
        """On the graphs' loop."""
        async with (
            self._stage.program(self.claim.fields["version"]) as loaded,
            loaded.configured(request := loaded.request(self._request)) as program,
        ):
            checkpointer = program.checkpointer(self.claim.tenant, self.claim.fence)
            await self._prepare_thread(checkpointer)
            host = self._host(program, checkpointer, journal)
            self._execution = execution = Execution(program.graph, host, request)
            if self._is_draining or self._stopped.is_set():
                return Unfinished()
            if self._one_step:
                execution.drain(after_a_step=True)
            return await execution.run()

    async def _prepare_thread(self, checkpointer: RedisCheckpointer) -> None:
        claim = self.claim
        if claim.discards:
            await checkpointer.delete_runs(claim.thread, claim.discards)
            await claim.forget_discards()
        origin = self._request.get("origin")
        if origin and not await checkpointer.aget_tuple(
            {"configurable": {"thread_id": claim.thread}}
        ):
            await checkpointer.fork(origin["thread"], origin["checkpoint"], claim.thread)

    def _host(
        self, program: Program, checkpointer: RedisCheckpointer, journal: RedisJournal
    ) -> Host:
        claim, backend = self.claim, self.claim.tenant.backend
        tenant, user, groups = claim.tenant.name, claim.user, tuple(self._request["groups"])
        version = claim.fields["version"]
        return Host(
            run=RunInfo(claim.run, tenant, user, groups, claim.thread, claim.skill, version),
            manifest=program.skill.folder.manifest,
            settings=backend.settings,
            loop=backend.database.loop,
            checkpointer=checkpointer,
            store=UserStore(backend.memory, tenant, user, self._lease, grant=require_store),
            journal=journal,
            events=self._events,
            capacity=self._capacity,
            memories=BoundMemory(backend.memory, tenant, user, groups, self._lease),
            knowledge=BoundKnowledge(backend.memory, tenant, user, groups, self._lease),
            cache=RedisCache(claim),
            is_pinned=program.skill.folder.pinned,
            restrict=self._permissions.restrict,
            skills=backend.live_skills,
            chunks=self._chunk_log(checkpointer),
            usage=self._usage,
            tally=self._tally,
            # After a crash, the log must show which step is at work if there is another.
            quick_steps=program.quick_steps if claim.fields["crashes"] == "0" else QuickSteps(),
            retries=int(claim.fields["retries"]),
        )

    def _chunk_log(self, checkpointer: RedisCheckpointer) -> ChunkLog | None:
        if "stream" not in self._request:
            return None
        chunks = ChunkLog(self.claim, self._events, self._request["stream"])
        if chunks.modes:
            checkpointer.before_put = chunks.before_checkpoint
        return chunks

    async def _conclude(self, outcome: Outcome) -> Outcome:
        """Store the outcome, or else why it cannot be stored. Gives the one that was.

        The lease is kept meanwhile: one that ran out would count as a crash of the step.
        """
        patience = self.claim.tenant.backend.settings.lease_seconds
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
                await self.claim.succeed(output, self._tally.record())
                log.info("run succeeded")
            case Failed(error, cause):
                await self.claim.fail(
                    error, self._tally.record(failed_step(cause) if cause else None)
                )
                is_explained = isinstance(cause, StepwellError | None)
                log.error("run failed", error=error, exc_info=None if is_explained else cause)
            case Paused(pauses):
                await park(self.claim, pauses, self._request["groups"])
                log.info("run waits", on=sorted({pause.kind for pause in pauses}))
            case Unfinished(refused):
                await self.claim.hand_back(refused)
                log.info("run released")
