"""The asyncio tasks and pool threads that a step starts.

Neither asyncio nor `concurrent.futures` says who started what, so the loop gets a task factory and
`ThreadPoolExecutor.submit` is wrapped. Outside a step, both do what they did.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from stepwell.core.loops import running_loop
from stepwell.graphs.journal.attempt import active, enclosing_call, running_effect
from stepwell.graphs.private_api.patching import Patch, unpatched

T = TypeVar("T")

_CARRIED: tuple[ContextVar[Any], ...] = (active, enclosing_call, running_effect)


class _Job(threading.local):
    """What this thread is doing for a step, if anything."""

    branch: object = None
    step: tuple[Any, ...] | None = None


_job = _Job()


def current_branch() -> object:
    return (running_loop() and asyncio.current_task()) or _job.branch


def watch_tasks(loop: asyncio.AbstractEventLoop) -> None:
    if loop.get_task_factory() is None:
        loop.set_task_factory(_create_task)


@contextmanager
def in_submitting_step() -> Iterator[None]:
    """A pool's thread gets none of its submitter's context. Lend it the step."""
    with ExitStack() as stack:
        if _job.step and active.get() is None:
            for variable, value in zip(_CARRIED, _job.step, strict=True):
                stack.callback(variable.reset, variable.set(value))
        yield


def _create_task(
    loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any
) -> asyncio.Task[Any]:
    task = asyncio.Task(work, loop=loop, **options)
    context = options.get("context")
    attempt = active.get() if context is None else context.get(active)
    if attempt and attempt.calls.is_replay:
        attempt.calls.branches.start(task, by=current_branch())
        task.add_done_callback(attempt.calls.branches.end)
    return task


def _submit(
    pool: ThreadPoolExecutor, function: Callable[..., T], /, *args: Any, **kwargs: Any
) -> Any:
    step = tuple(variable.get() for variable in _CARRIED) if active.get() else _job.step
    if step is None:
        return unpatched[_submit](pool, function, *args, **kwargs)
    branch, branches = object(), step[0].calls.branches

    def job() -> T:
        _job.branch, _job.step = branch, step
        try:
            return function(*args, **kwargs)
        finally:
            _job.branch = _job.step = None

    branches.start(branch, by=current_branch())
    future = unpatched[_submit](pool, job)
    future.add_done_callback(lambda _: branches.end(branch))
    return future


PATCHES = [Patch(ThreadPoolExecutor, "submit", _submit)]
