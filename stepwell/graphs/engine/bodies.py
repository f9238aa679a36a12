"""A step's own code, in a task of its own: a cancellation must wait for its effects in flight."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import structlog
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt, NodeTimeoutError

from stepwell.graphs.journal.attempt import Attempt, Progress, interruption
from stepwell.graphs.private_api.tasks import Task

log = structlog.get_logger()

EFFECT_PATIENCE_SECONDS = 60


class Bodies:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._host = progress.host
        self._winding_down: set[asyncio.Task[None]] = set()

    async def run(
        self, attempt: Attempt, task: Task, runner: asyncio.Task[Any] | None, config: RunnableConfig
    ) -> Any:
        limit, began = self._host.manifest.step_timeout, time.monotonic()
        body = asyncio.create_task(_body(attempt, task, config))
        try:
            async with asyncio.timeout(limit) as timer:
                attempt.timer = timer
                return await asyncio.shield(body)
        except TimeoutError:
            if limit is None or not timer.expired():
                raise
            raise NodeTimeoutError(task.name, limit, kind="run", run_timeout=limit) from None
        finally:
            attempt.timer = None
            self._host.quick_steps.note(attempt.step.name, time.monotonic() - began)
            if not body.done():
                # A node's own timeout cancels its attempt, and anything else the runner too.
                timed_out = task.has_timeout and not (runner and runner.cancelling())
                self._wind_down(attempt, body, at_once=timer.expired() or timed_out)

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
        deadline = time.monotonic() + EFFECT_PATIENCE_SECONDS
        in_flight = self._progress.in_flight
        while any(call.is_acting and is_of(call.attempt) for call in in_flight.copy()):
            if time.monotonic() > deadline:
                log.warning("gave up waiting for an effect, whose outcome stays unknown")
                return
            await asyncio.sleep(0.01)


async def _body(attempt: Attempt, task: Task, config: RunnableConfig) -> Any:
    try:
        return await task.ainvoke(config)
    except (SystemExit, KeyboardInterrupt) as exit:
        raise attempt.error(f"it raised {exit!r}.", "Raise an ordinary exception.") from exit
    except BaseExceptionGroup as group:
        # A TaskGroup wraps the pauses of its tasks, which LangGraph would take for a failure.
        if attempt.pauses and group.split(GraphInterrupt)[1] is None:
            raise interruption(list(attempt.pauses.values())) from None
        raise
