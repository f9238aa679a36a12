"""What happens around each step: its slot, timeout, retries, events and pauses."""

import asyncio
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.errors import (
    GraphBubbleUp,
    GraphDrained,
    GraphInterrupt,
    GraphRecursionError,
    NodeTimeoutError,
    ParentCommand,
)
from langgraph.runtime import RunControl
from langgraph.types import RetryPolicy

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError, StepwellError, UnavailableError, describe
from stepwell.core.json.plain import json_size, plain
from stepwell.core.loops import block_on, run_on
from stepwell.graphs.engine.bodies import Bodies, StepHooks, give_up, prepare_retry, wind_up
from stepwell.graphs.engine.caching import StepCache
from stepwell.graphs.engine.resuming import StoppedRound
from stepwell.graphs.engine.waiting import WaitingSteps
from stepwell.graphs.host import ACTING, Pause, StepRef
from stepwell.graphs.journal import files, recording
from stepwell.graphs.journal.attempt import (
    Attempt,
    Progress,
    active,
    as_pause,
    failed_step,
    interruption,
    is_saved,
)
from stepwell.graphs.journal.branches import current_branch
from stepwell.graphs.journal.observing import observed_step
from stepwell.graphs.private_api.calls import AnyFuture
from stepwell.graphs.private_api.tasks import Policies, Root, Task
from stepwell.graphs.slots import StepSlots

log = structlog.get_logger()

_TIMED_START_SECONDS = 0.05
_OWN_PAUSES = ("ask", "timer", "child", "signal")


class Steps:
    """Supervises every task of one delivery, at any depth."""

    def __init__(
        self,
        progress: Progress,
        context_keys: frozenset[str],
        cache: StepCache,
        waiting: WaitingSteps,
        stop: Callable[[], None],
    ) -> None:
        self.control = RunControl()
        self.bodies = Bodies(progress)
        self.drain_after_a_step = False
        self.last_round = math.inf
        self.has_paused = False
        self.has_drained = False
        self.root: Root | None = None
        self.stopped_round = StoppedRound()
        self.unfinished: list[Attempt] = []
        """The last attempt of each top-level step that failed or was cancelled."""
        self._progress = progress
        self._host = progress.host
        self._context_keys = context_keys
        self._cache = cache
        self._waiting = waiting
        self._slots = StepSlots(self._host.slot)
        self._stop = stop
        self._working: set[Attempt] = set()
        self._log = log.bind()  # The module's own looks up the configuration at each call.

    def release(self) -> None:
        """Once the graph has stopped, so that its state is freed at once, with no collection."""
        if self.root:
            self.root.release()
        self.root, self._stop = None, lambda: None

    def missing_results(self, thread: Sequence[Any], new: Any) -> list[Any]:
        return self.stopped_round.missing_results(thread, new, self._host)

    def corrected_results(self, thread: Sequence[Any]) -> list[Any]:
        return self.stopped_round.corrected_results(thread)

    def graph_goes_on(self) -> None:
        """What the graph looked up earlier is unknown, so no step around it can be cached."""
        if caller := active.get():
            caller.forgo_caching()

    async def arun(self, task: Task) -> Any:
        parent = active.get()
        if task.name == START and not task.routes:
            return await task.aretry(partial(self._start, task, parent), task.policies)
        if parent is None and task.round > self.last_round:
            raise GraphRecursionError
        if parent and (timer := parent.timer):
            timer.cancel()  # The limit is for the steps that do the work.
        self._leave_if_waiting(task, parent)
        if (
            task.is_saved_by(self._host.checkpointer)
            and (write := task.checkpoint_write)
            and not _has_succeeded(write)
        ):
            # Until it is stored, a crash would bring this task back under another id.
            await asyncio.shield(asyncio.wrap_future(write))
        slots = parent.slots if parent else self._slots
        slot = await slots.take()
        try:
            if not (self.control.drain_requested and is_saved(task, parent, self._host)):
                return await self._atry(task, parent)
        finally:
            await slots.leave(slot)
        if parent:
            await self._stop_when_idle(parent)
        self.has_drained = True
        raise GraphDrained

    def run(self, task: Task) -> Any:
        """A task of a graph that a step runs with `invoke`, in that graph's own threads."""
        if task.name == START and not task.routes:
            return task.retry(task.invoke, task.policies)
        parent = active.get()
        self._leave_if_waiting(task, parent)
        if task.is_saved_by(self._host.checkpointer) and (write := task.checkpoint_write):
            write.result()
        loop, policies = self._host.loop, self._policies(task)
        tries: list[Attempt] = []

        def once(config: RunnableConfig) -> Any:
            if tries:
                block_on(loop, prepare_retry(tries.pop()))
            with self._attempt(task, parent, config) as (attempt, prepared):
                tries.append(attempt)
                if self._cache.applies_to(attempt) and block_on(loop, self._cache.take(attempt)):
                    return task.returned
                files.begin_step(attempt)
                try:
                    result = task.invoke(prepared)
                except Exception as error:
                    block_on(loop, wind_up(attempt, has_failed=True))
                    files.end_step(attempt, error)
                    raise
                if attempt.pauses:
                    block_on(loop, wind_up(attempt))
                files.end_step(attempt)
                if attempt.lookups is not None:
                    block_on(loop, self._cache.keep(attempt))
                return result

        try:
            try:
                return task.retry(once, policies)
            finally:
                _hand_up(tries)
        except Exception as error:
            if tries and not isinstance(error, GraphBubbleUp):
                block_on(loop, give_up(tries[0], error, has_policies=bool(policies)))
            raise

    def _leave_if_waiting(self, task: Task, parent: Attempt | None) -> None:
        if pauses := self._waiting.leave(task, parent):
            self._pass_up(pauses, task, parent)
            raise interruption(list(pauses.values()))

    async def _atry(self, task: Task, parent: Attempt | None) -> Any:
        """All the attempts that its retry policies give a step."""
        policies = self._policies(task)
        tries: list[Attempt] = []
        once = partial(self._aattempt, task, parent, asyncio.current_task(), tries)
        try:
            try:
                return await task.aretry(once, policies)
            finally:
                _hand_up(tries)
        except GraphBubbleUp:
            raise
        except BaseException as error:
            if isinstance(error, NodeTimeoutError):
                await self._pause_if_cut_off(task, parent)
            if parent is None:
                self.unfinished += tries
            elif tries and isinstance(error, Exception):
                await run_on(self._host.loop, give_up(tries[0], error, has_policies=bool(policies)))
            raise

    async def _pause_if_cut_off(self, task: Task, parent: Attempt | None) -> None:
        """Whoever handles a step's timeout would take its effect for one that did not happen."""
        await self.bodies.effects_ended(lambda caller: caller.scope == task.namespace)
        if questions := self._cut_off(task.namespace):
            self._pass_up(questions, task, parent)
            raise interruption(list(questions.values()))

    def _pass_up(self, pauses: dict[str, Pause], task: Task, parent: Attempt | None) -> None:
        self._progress.pauses.update(pauses)
        if parent:
            parent.take_pauses(task, pauses)
        else:
            self.has_paused = True

    def _cut_off(self, scope: str) -> dict[str, Pause]:
        questions = list(self._progress.cut_off.values())
        return {question.id: question for question in questions if question.scope == scope}

    async def _stop_when_idle(self, caller: Attempt) -> None:
        """Drain inside a step, which could catch an exception and take it for a failure."""
        self._working -= set(caller.lineage())
        while self._working:
            await asyncio.sleep(0.01)
        self._stop()
        await asyncio.Future()

    async def _start(self, task: Task, parent: Attempt | None, config: RunnableConfig) -> Any:
        self._empty_context(task, parent)
        try:
            return await task.ainvoke(config)
        except BaseException:
            task.discard_writes()
            raise

    def _empty_context(self, task: Task, parent: Attempt | None) -> None:
        if task.name == START and parent is None and self._context_keys:
            task.empty(self._context_keys)

    async def _aattempt(
        self,
        task: Task,
        parent: Attempt | None,
        runner: asyncio.Task[Any] | None,
        tries: list[Attempt],
        config: RunnableConfig,
    ) -> Any:
        if tries:
            await run_on(self._host.loop, prepare_retry(tries.pop()))
        self._empty_context(task, parent)
        with self._attempt(task, parent, config) as (attempt, prepared):
            tries.append(attempt)
            # A step that was quick the last time logs its start with its end, in one write.
            if attempt.step.name not in self._host.quick_steps:
                await self._store_start(task)
            if self._cache.applies_to(attempt) and await self._cache.take(attempt):
                result = task.returned
            else:
                result = await self._run_body(attempt, runner, prepared)
            if attempt.has_trace:
                await self._host.events.flush()
            return result

    async def _run_body(
        self, attempt: Attempt, runner: asyncio.Task[Any] | None, config: RunnableConfig
    ) -> Any:
        await files.abegin_step(attempt)
        try:
            result = await self.bodies.run(attempt, attempt.task, runner, config)
        except Exception as error:
            await wind_up(attempt, has_failed=not isinstance(error, NodeTimeoutError))
            await files.aend_step(attempt, error)
            raise
        await wind_up(attempt)
        await files.aend_step(attempt)
        await self._cache.keep(attempt)
        return result

    async def _store_start(self, task: Task) -> None:
        """So that the log names a step that goes on to kill its worker."""
        if not task.has_timeout:
            await self._host.events.flush()
            return
        # The node's own timeout is already running, and an outage must not use it up.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._host.events.flush(), _TIMED_START_SECONDS)

    @contextmanager
    def _attempt(
        self, task: Task, parent: Attempt | None, config: RunnableConfig
    ) -> Iterator[tuple[Attempt, RunnableConfig]]:
        name = _path(task, parent)
        step = StepRef(task.id, name, is_saved(task, parent, self._host) and task.name != START)
        attempt = Attempt(self._progress, step, task, parent)
        prepared, attempt.send = task.prepare(config, StepHooks(attempt))
        attempt.branch.append(current_branch())
        attempt.is_partway = _is_partway(attempt)
        # No checkpoint holds what came before it alone, and a fork must not pass for going on here.
        checkpoint = (
            f"{task.root_checkpoint}/{task.id}" if attempt.is_partway else task.root_checkpoint
        )
        if not (parent or attempt.is_saved):  # An undo, which starts from no state.
            checkpoint = None
        attempt.unlogged_start = {"version": self._host.run.version, "checkpoint": checkpoint}
        if task.name != START:  # An edge from START shows as a step only if it has news.
            attempt.log_start()
        token = active.set(attempt)
        self._working.add(attempt)
        self._waiting.note_start(attempt)
        in_logs = structlog.contextvars.bind_contextvars(step=name)
        with observed_step(attempt):
            try:
                try:
                    yield attempt, prepared
                except Exception as error:
                    _stay_paused(attempt, error)
                    raise
                _stay_paused(attempt)
                for question in self._cut_off(attempt.scope).values():
                    attempt.pause(question)
            except ParentCommand:
                self._finished(attempt, task)
                raise
            except BaseException as error:
                attempt.close(error)
                task.discard_writes()
                self._stopped(attempt, error)
                raise
            else:
                self._finished(attempt, task)
            finally:
                self._working.discard(attempt)
                active.reset(token)
                structlog.contextvars.reset_contextvars(**in_logs)

    def _finished(self, attempt: Attempt, task: Task) -> None:
        attempt.close()
        files.stage_result(attempt)
        logged: dict[str, Any] = {}
        if not attempt.unlogged_start:
            logged = _logged(task.update()) | ({"cached": True} if task.is_cached else {})
            attempt.emit("step_finished", **logged)
        recording.flush(attempt, logged.get("update"))
        self._log.debug("step finished")
        if self.drain_after_a_step and attempt.step.is_saved:
            self.control.request_drain()

    def _stopped(self, attempt: Attempt, error: BaseException) -> None:
        recording.flush(attempt)
        if isinstance(error, GraphInterrupt):
            recording.note_pauses(attempt)
            self._pass_up(attempt.pauses, attempt.task, attempt.parent)
            self._progress.unwritten += attempt.unwritten
            # Such as those of a RemoteGraph.
            raised = error.args[0] if attempt.is_saved else ()
            for other in (it for it in raised if it.id not in self._progress.pauses):
                pause = as_pause(other, "interrupt", attempt.scope, attempt.step.name)
                self._progress.pauses[other.id] = pause
            self._waiting.note_pause(attempt, [*attempt.pauses, *(it.id for it in raised)])
            attempt.emit("step_paused")
        elif isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            if attempt.node_call:
                attempt.drop_pauses(attempt.node_call)
            if attempt.sign(error):
                self._host.drift_sample.met(attempt.sampled_as, error)
                log.warning("step failed", error=describe(error))
            attempt.emit("step_failed", error=describe(error))

    def _policies(self, task: Task) -> Policies:
        policies, retries = task.policies, self._host.manifest.retries
        if retries and not policies:
            may_pass = partial(_may_pass, _path(task, active.get()))
            policies = [RetryPolicy(max_attempts=retries + 1, retry_on=may_pass)]
        if self._host.skips_waits:
            return [policy._replace(initial_interval=0, jitter=False) for policy in policies]
        return policies


def _may_pass(step: str, error: Exception) -> bool:
    # An error from a nested step has already had its retries.
    is_ours = isinstance(error, StepwellError) and not isinstance(error, UnavailableError)
    return failed_step(error) == step and not is_ours


def _stay_paused(attempt: Attempt, error: Exception | None = None) -> None:
    """A step that has paused stays so, whatever its code made of the exception."""
    if not (pauses := list(attempt.pauses.values())):
        return
    if error is not None:
        is_unknown = any(each.kind == "unknown_outcome" for each in pauses)
        follows_pause = isinstance(error, GraphBubbleUp) or isinstance(
            error.__context__, GraphInterrupt
        )
        if not (is_unknown or follows_pause):
            return
    elif all(each.kind in _OWN_PAUSES for each in pauses):
        raise attempt.error(
            "it caught a pause and went on.",
            "Let GraphInterrupt pass: catch narrower exceptions, or move the call out of the "
            "try block.",
        )
    raise interruption(pauses)


def _hand_up(tries: list[Attempt]) -> None:
    for last in tries:
        last.hand_up_trail()


def _is_partway(attempt: Attempt) -> bool:
    if (parent := attempt.parent) is None:
        return False
    enclosing = {call.key for call in parent.enclosing_calls()}
    calls = (each for each in parent.trail if each.kind in ACTING and each.key not in enclosing)
    has_called = any(itertools.islice(calls, 1, None))  # One is its own task or subgraph.
    return parent.is_partway or has_called or attempt.task.follows_a_step_below(parent.task)


def _has_succeeded(write: AnyFuture) -> bool:
    return write.done() and not write.cancelled() and write.exception() is None


def _path(task: Task, parent: Attempt | None) -> str:
    return f"{parent.step.name}/{task.name}" if parent else task.name


def _logged(update: Any) -> dict[str, Any]:
    """State may hold more than an event can. The step is no worse for that."""
    try:
        data = plain(update, "The update", limits.EVENT_BYTES)
    except InvalidInputError as error:
        return {"update": None, "omitted": str(error)}
    if (size := json_size(data)) > limits.EVENT_BYTES:
        return {"update": None, "omitted": f"The update is {size:,} bytes, too large to log."}
    return {"update": data}
