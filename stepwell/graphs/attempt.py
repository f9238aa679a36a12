"""One try at one step: what `ask`, `@effect` and the other step functions belong to."""

import asyncio
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, TypeVar

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from stepwell.core import tracing
from stepwell.core.errors import SkillError
from stepwell.core.loops import block_on, running_loop
from stepwell.core.plain import fingerprint
from stepwell.graphs.host import Host, Pause, RunInfo, StepRef
from stepwell.graphs.seats import Seats

T = TypeVar("T")


@dataclass
class Progress:
    """What the steps of one delivery share."""

    host: Host
    loop: asyncio.AbstractEventLoop
    pauses: dict[str, Pause] = field(default_factory=dict)
    in_flight: dict[object, tuple[str, "Attempt"]] = field(default_factory=dict)
    """The effects being called, oldest first, each with its key and its caller."""
    cut_off: dict[str, Pause] = field(default_factory=dict)
    """A question for each effect that was cancelled midway and is not safe to call again."""
    refused: list[str] = field(default_factory=list)
    """The questions whose answers `interrupt(response_schema=...)` turned down."""
    failed_on_answers: set[str] = field(default_factory=set)
    """The steps that failed after `interrupt()` gave them an answer, which may be the cause."""
    failures_met: Counter[str] = field(default_factory=Counter)
    """How often each effect has raised, in earnest or from the journal."""
    is_traced: bool = field(default_factory=tracing.is_on)


class Attempt:
    def __init__(
        self, progress: Progress, step: StepRef, parent: "Attempt | None", scope: str | None
    ) -> None:
        """`scope` names the step across replays. Without one, it is replayed with its parent."""
        self.progress = progress
        self.host = progress.host
        self.step = step
        self.tallied_as = step.name
        self.parent = parent
        self.timer: asyncio.Timeout | None = None
        self.is_open = True
        self.has_trace = False
        self.unlogged_start: dict[str, Any] | None = None
        self.pauses: dict[str, Pause] = {}
        self.failures_met: defaultdict[str, int] = defaultdict(int)
        self._paused_callers: dict[object, Pause] = {}
        self.scope: str = scope or (parent.scope if parent else step.id)
        # By key, the attempt whose call holds it; None once a failed call has let it go.
        self._claims: dict[str, Attempt | None] = parent._claims if parent and not scope else {}
        self.earlier_calls = dict.fromkeys(self.host.journal.entries(self.scope))
        """The journaled calls that no call of this attempt is yet taken to repeat."""

    @cached_property
    def seats(self) -> Seats:
        """For the steps below this one. Most have none."""
        return Seats(self.host.capacity)

    def claim(self, *identity: object) -> str:
        """A key that the same call gets in every replay, and identical calls get in turn."""
        stem = fingerprint(self.host.run.id, self.scope, *identity)
        keys = (f"{stem}-{occurrence}" for occurrence in itertools.count())
        with _claiming:
            key = next(key for key in keys if self._claims.get(key) is None)
            self._claims[key] = self
        return key

    def release(self, key: str) -> None:
        self._claims[key] = None

    def unseen_calls(self) -> list[str]:
        for key in list(self.earlier_calls):
            if key in self._claims:
                self.earlier_calls.pop(key, None)
        return list(self.earlier_calls)

    def close(self, *, failed: bool) -> None:
        self.is_open = False
        if failed:
            for key in [key for key, holder in self._claims.copy().items() if holder is self]:
                self.release(key)

    def log_start(self) -> None:
        start, self.unlogged_start = self.unlogged_start, None
        if start:
            self.host.tally.ran(self.tallied_as)
            self.host.events.emit("step_started", self.step, start)

    def emit(self, type: str, **data: Any) -> None:
        self.log_start()
        self.host.events.emit(type, self.step, data)

    def trace(self, type: str, **data: Any) -> None:
        """Log what went into this step. The step does not count as finished until it is stored."""
        self.has_trace = True
        self.emit(type, **data)

    def pause(self, pause: Pause) -> NoReturn:
        self.pauses[pause.id] = self._paused_callers[_caller()] = pause
        raise GraphInterrupt((Interrupt(pause.value, id=pause.id),))

    def insist_on_pause(self) -> None:
        """Keep an `except` or `finally` block from acting on a pause as if it were a failure."""
        if pause := self._paused_callers.get(_caller()):
            self.pause(pause)

    def error(self, message: str, kind: type[Exception] = SkillError) -> Exception:
        return kind(f"Skill {self.host.run.skill!r}, step {self.step.name!r}: {message}")


_claiming = threading.Lock()
active: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def _caller() -> object:
    return (running_loop() and asyncio.current_task()) or threading.current_thread()


def current_attempt(function: str, *, may_have_ended: bool = False) -> Attempt:
    attempt = active.get()
    if attempt is None:
        raise SkillError(
            f"{function} works only inside a step of a run. Use `stepwell run`, or "
            "stepwell.testing.run_skill in a test. In a thread that a step starts, run the work "
            "through contextvars.copy_context()."
        )
    if not (attempt.is_open or may_have_ended):
        raise attempt.error(f"{function} was called after the step ended. Await it in the step.")
    return attempt


def current_run() -> RunInfo:
    """The run that this step belongs to."""
    # An effect in flight goes on after its step was cancelled.
    return current_attempt("current_run()", may_have_ended=True).host.run


def blocking(awaitable: Awaitable[T]) -> T:
    """Wait for `awaitable` in a sync node."""

    async def wait() -> T:
        return await awaitable

    attempt = current_attempt("blocking()")
    if running_loop() is attempt.progress.loop:
        raise attempt.error("blocking() is for sync nodes. In async code, use await.")
    try:
        return block_on(attempt.progress.loop, wait())
    except GraphInterrupt as paused:
        if pause := attempt.pauses.get(paused.args[0][0].id):
            attempt.pause(pause)
        raise
