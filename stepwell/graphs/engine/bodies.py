"""A step's body, which is its own code: running it, hooking its calls, and awaiting them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt, NodeTimeoutError
from langgraph.pregel import Pregel

from stepwell.core.errors import StepwellError
from stepwell.graphs.engine import retries
from stepwell.graphs.journal import unknown_outcomes
from stepwell.graphs.journal.attempt import Attempt, CallFrame, Progress, active, interruption
from stepwell.graphs.journal.kinds import interrupts, signals
from stepwell.graphs.journal.kinds.nested import Numbering, SubgraphCall, TaskCall
from stepwell.graphs.private_api.calls import Interruption
from stepwell.graphs.private_api.tasks import Task

log = structlog.get_logger()

EFFECT_PATIENCE_SECONDS = 60
_SIBLING_PATIENCE_SECONDS = 600


class Bodies:
    """Gives each body a task of its own: a cancellation must wait for its effects in flight."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._host = progress.host
        self._winding_down: set[asyncio.Task[None]] = set()

    async def run(
        self, attempt: Attempt, task: Task, runner: asyncio.Task[Any] | None, config: RunnableConfig
    ) -> Any:
        limit, began = self._host.manifest.step_timeout, time.monotonic()
        # As `asyncio.shield` would, in half the callbacks.
        ended: asyncio.Future[None] = asyncio.Future()
        body = asyncio.create_task(_body(attempt, task, config, ended))
        if limit is not None:
            attempt.timer = ended.get_loop().call_later(limit, _end, ended)
        try:
            await ended
            if limit is not None and not body.done():
                raise NodeTimeoutError(task.name, limit, kind="run", run_timeout=limit)
            return body.result()
        finally:
            if attempt.timer:
                attempt.timer.cancel()
                attempt.timer = None  # It holds the context, which holds the attempt.
            self._host.quick_steps.note(attempt.step.name, time.monotonic() - began)
            if not body.done():
                # A node's own timeout cancels its attempt, and anything else the runner too.
                timed_out = task.has_timeout and not (runner and runner.cancelling())
                self._wind_down(attempt, body, at_once=timed_out or not ended.cancelled())
            elif not body.cancelled():
                body.exception()  # A cancellation may have overtaken it.

    async def settle(self) -> None:
        """Let the effects in flight end, so that their results reach the journal."""
        if self._winding_down:
            await asyncio.wait(self._winding_down)
        await self.effects_ended(lambda _: True)

    def _wind_down(self, attempt: Attempt, body: asyncio.Task[Any], *, at_once: bool) -> None:
        """Cancel a step. Only its own timeout cuts an effect short."""

        async def cancel() -> None:
            if not at_once:
                await self.effects_ended(lambda caller: caller is attempt)
            body.cancel()
            body.add_done_callback(lambda _: body.cancelled() or body.exception())
            await asyncio.wait([body], timeout=1)

        ending = asyncio.create_task(cancel())
        self._winding_down.add(ending)
        ending.add_done_callback(self._winding_down.discard)

    async def effects_ended(self, is_of: Callable[[Attempt], bool]) -> None:
        def is_acting() -> bool:
            calls = self._progress.in_flight.copy()
            return any(call.is_acting and is_of(call.attempt) for call in calls)

        if not await _wait_while(is_acting, EFFECT_PATIENCE_SECONDS):
            log.warning("gave up waiting for an effect, whose outcome stays unknown")


async def _body(
    attempt: Attempt, task: Task, config: RunnableConfig, ended: asyncio.Future[None]
) -> Any:
    try:
        return await task.ainvoke(config)
    except ExceptionGroup as group:
        # A TaskGroup wraps the pauses of its tasks, which LangGraph would take for a failure.
        if attempt.pauses and group.split(GraphInterrupt)[1] is None:
            raise interruption(list(attempt.pauses.values())) from None
        raise
    except (Exception, asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as exit:  # Such as `sys.exit()`, or a panic in a library written in Rust.
        raise attempt.error(f"it raised {exit!r}.", "Raise an ordinary exception.") from exit
    finally:
        _end(ended)


def _end(ended: asyncio.Future[None]) -> None:
    if not ended.done():
        ended.set_result(None)


class StepHooks:
    """Where what LangGraph does for one attempt meets the journal."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._numberings: dict[str, Numbering] = {}
        self.takes_answers = attempt.takes_answers
        self.saves_every_step = not attempt.host.journal.is_format_1

    def write(self, writes: Sequence[tuple[str, Any]]) -> None:
        self._attempt.write(writes)

    def answer_to(self, asked: Interruption) -> Any:
        return interrupts.answer_to(self._attempt, asked)

    def stop_at_breakpoint(self, checkpoints: list[str], steps: list[str], input: Any) -> None:
        interrupts.stop_at_breakpoint(self._attempt, checkpoints, steps, input)

    def next_number(self, kind: Any) -> int:
        """For a call that leaves nothing to find again."""
        return self._numbering(kind).unused()

    def task_call(self, function: Any, input: Any) -> TaskCall | None:
        attempt = self._attempt
        if self._is_own_call("A @task") and attempt.is_saved:
            return TaskCall(attempt, self._numbering("task"), function, input)
        return None

    def subgraph_call(
        self, graph: Pregel[Any, Any, Any, Any], given: tuple[Any, ...], *, is_nested: bool
    ) -> SubgraphCall | None:
        attempt = self._attempt
        if not self._is_own_call("A subgraph"):
            return None
        is_saved = is_nested and attempt.is_saved and graph.checkpointer is not False
        numbering = self._numbering("subgraph") if is_nested else Numbering(attempt, "subgraph")
        return SubgraphCall(attempt, numbering, graph, given if is_saved else None)

    def _is_own_call(self, what: str) -> bool:
        """Not that of a step below, which was lent this one's config and may not run again."""
        attempt = self._attempt
        if attempt.has_finished or active.get() is not attempt:
            return False
        attempt.require_open(what)
        return True

    def _numbering(self, kind: Any) -> Numbering:
        known = self._numberings.get(kind)
        return known or self._numberings.setdefault(kind, Numbering(self._attempt, kind))


async def wind_up(attempt: Attempt, *, has_failed: bool = False) -> None:
    """Once a step's code has ended: let what it began get far enough, and settle what to ask."""
    while attempt.unscheduled:
        await asyncio.sleep(0.001)
    if attempt.pauses or has_failed:
        await _wait_while(lambda: any(not call.is_repeatable for call in _in_flight(attempt)))
    if attempt.overtaking:
        await unknown_outcomes.clear_overtaken(attempt)
    if attempt.interrupts:
        await interrupts.show_one(attempt)
    if attempt.pauses:
        await signals.ask_about_left_over(attempt)


async def prepare_retry(attempt: Attempt) -> None:
    """A task or a subgraph that still ran would share its checkpoints with the next attempt's."""
    await _wait_while(
        lambda: (
            any(isinstance(call, SubgraphCall) for call in _in_flight(attempt))
            or not all(task.done() for task in attempt.tasks)
        )
    )
    await retries.before_next_try(attempt)


async def give_up(attempt: Attempt, error: Exception, *, has_policies: bool) -> None:
    """For a step inside another, which may go on from its error. Its replay must fail too."""
    if has_policies:
        await retries.after_last_try(attempt)
    record = attempt.parent and attempt.parent.on_task_error.get(attempt.task.call_number)
    if record and not isinstance(error, StepwellError):  # Such as an outage, or a spent budget.
        await record(error)


def _in_flight(attempt: Attempt) -> list[CallFrame]:
    return [call for call in attempt.progress.in_flight.copy() if call.attempt is attempt]


async def _wait_while(
    condition: Callable[[], bool], patience: float = _SIBLING_PATIENCE_SECONDS
) -> bool:
    """False if the condition outlasted the patience."""
    deadline = time.monotonic() + patience
    while (holds := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    return not holds
