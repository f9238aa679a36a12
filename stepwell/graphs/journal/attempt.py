"""One try at one step: what `ask`, `@effect` and the other step functions belong to."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeVar

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from stepwell.blobs.listing import Difference
from stepwell.core.errors import SkillError, StepwellError
from stepwell.core.json.plain import fingerprint, plain
from stepwell.core.loops import block_on, running_loop
from stepwell.graphs.host import CallKind, Entry, Host, Pause, PauseKind, RunInfo, StepRef
from stepwell.graphs.journal.identity import Viewpoint
from stepwell.graphs.journal.matching import Calls, Holder
from stepwell.graphs.journal.working_copy import StepFiles, Workspaces
from stepwell.graphs.private_api.calls import AnyFuture, Write
from stepwell.graphs.private_api.tasks import Task
from stepwell.graphs.recorded import Recorded
from stepwell.graphs.slots import StepSlots
from stepwell.telemetry import tracing

T = TypeVar("T")

_FAILED_STEP = "_stepwell_step"


@dataclass
class Progress:
    """What the steps of one delivery share."""

    host: Host
    loop: asyncio.AbstractEventLoop
    pauses: dict[str, Pause] = field(default_factory=dict)
    unwritten: list[Entry] = field(default_factory=list)
    """What to journal before the run waits."""
    in_flight: dict["CallFrame", None] = field(default_factory=dict)
    """The calls that are being made, oldest first."""
    cut_off: dict[str, Pause] = field(default_factory=dict)
    """A question for each effect that was cancelled midway and is not safe to call again."""
    refused: list[str] = field(default_factory=list)
    """The questions of `interrupt()` whose answers do not fit."""
    starts_again: bool = False
    """Whether a step has paused for a question that has turned out to be needless."""
    recorded_pauses: dict[str, Recorded] = field(default_factory=dict)
    recorded_values: dict[str, Any] = field(default_factory=dict)
    """What was last recorded of the things that seldom change, such as a server's tools."""
    is_traced: bool = field(default_factory=tracing.is_on)

    def __post_init__(self) -> None:
        self.workspaces = Workspaces(self.host)


class Footprint(NamedTuple):
    """A call that an attempt came to, or an error that it got from one."""

    scope: str
    key: str
    kind: CallKind
    error: Exception | None = None


class Lookup(NamedTuple):
    """A recall, a retrieval or a read of the store."""

    kind: str
    arguments: dict[str, Any]
    found: str
    """The fingerprint of what it gave."""


class CallFrame:
    """A call as its attempt, and the calls inside it, see it. `Call` ties it to the journal."""

    key: str
    kind: CallKind
    is_acting = False
    """Whether cutting it off now would leave its outcome unknown."""
    is_repeatable = False
    """Whether it may be made again, also with other arguments."""
    hands_off = False
    """Whether it is a tool whose arguments name the agent that does its work."""
    shares_folder = False
    """Whether it is a task or a subgraph that was given a path in its caller's workspace."""
    began = 0
    """Where it began in the order of the changes to files, if it works in its step's folder."""

    def __init__(self, attempt: "Attempt") -> None:
        self.attempt = attempt
        self.outer: CallFrame | None = attempt.enclosing_call()
        self.writes: list[tuple[str, Any]] = []
        """What it has written to state other than by returning it."""
        self.pause: Pause | None = None
        """What something inside it has paused for."""
        self.inner_pauses: set[str] = set()
        """The ids of what the steps inside it have paused for, at any depth."""
        self.files: Difference = {}
        """What has been saved of the step's files while it ran."""

    async def enter_inner(self, call: "CallFrame") -> None:
        """Be told of a call inside this one, before it begins."""

    async def leave_inner(self, call: "CallFrame", error: Exception | None = None) -> None:
        """Be told that this one's own code goes on."""


class Attempt:
    """One try at one step. A step that is not saved is replayed, and journaled, with its parent."""

    def __init__(
        self, progress: Progress, step: StepRef, task: Task, parent: "Attempt | None"
    ) -> None:
        self.progress, self.host = progress, progress.host
        self.step, self.task, self.parent = step, task, parent
        self.sampled_as = step.name
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_saved: bool = is_saved(task, parent, self.host)
        self.takes_answers: bool = parent is None or (
            parent.takes_answers and task.is_in_graph_of(parent.task)
        )
        """Not in a graph with a thread of its own, whose caller answers its `interrupt()`."""
        self.calls: Calls = (
            parent.calls if parent and not self.is_saved else Calls(self.host, task.namespace)
        )
        self.holder: Holder = (object(), *parent.holder) if parent else (object(),)
        self.scope = self.calls.scope
        self.branch: list[object] = []
        """The task or thread that supervises it."""
        self.timer: asyncio.TimerHandle | None = None
        """Ends it at the skill's `step_timeout`."""
        self.is_open = True
        self.ended_by: BaseException | None = None
        self.has_trace = False
        self.unlogged_start: dict[str, Any] | None = None
        self.is_partway = False
        """Whether its top-level step had done something before it began."""
        self.send: Write = lambda _: None
        """Hands writes to LangGraph."""
        self.trail: list[Footprint] = []
        self.pauses: dict[str, Pause] = {}
        self.unwritten: list[Entry] = []
        """What to journal if it pauses."""
        self.unrecorded: list[Recorded] = []
        """What to add to the run's recording when it ends."""
        self.interrupts: dict[str, Entry] = {}
        """Its own calls of `interrupt()` that have no answer, by the question's id."""
        self.overtaking: list[Entry] = []
        """The new calls that paused because a recorded one was left over."""
        self.unscheduled: set[CallFrame] = set()
        """The `@task`s that it has called, and that LangGraph does not know of yet."""
        self.on_task_error: dict[object, Callable[[Exception], Awaitable[None]]] = {}
        """By LangGraph's number for each `@task` that it knows of, what journals its error."""
        self.tasks: list[AnyFuture] = []
        """Those that it has called, or that a step below it left behind."""
        self.lookups: list[Lookup] | None = None
        """Its own and those of the steps below it, for as long as its result may be cached."""
        self.task_calls: dict[object, CallFrame] = {}
        """By LangGraph's number, the calls of its `@task`s."""
        self.origin: CallFrame | None = _origin(task, parent) if parent else None
        """The parent's call of a task or a subgraph that this step belongs to."""
        has_own_folder = self.is_saved and self.origin and not self.origin.shares_folder
        self._lender = None if has_own_folder else parent
        self.files: StepFiles = StepFiles(parent.files.lock) if parent else StepFiles()
        if self._lender:
            self.files.paths = self._lender.files.paths
            self.files.at_work = self._lender.files.at_work
            self.files.at_work.add(self)

    @property
    def folder_owner(self) -> "Attempt":
        """The step whose folder it works in: itself, or one that it is inside."""
        return self._lender.folder_owner if self._lender else self

    @cached_property
    def node_call(self) -> CallFrame | None:
        """For a step that is a subgraph, what stands for the call of it, which no journal has."""
        if not self.task.is_subgraph:
            return None
        call = CallFrame(self)
        call.key, call.kind = "", "subgraph"
        return call

    @cached_property
    def slots(self) -> StepSlots:
        """The worker slots that this step's subgraphs and tasks share. Created on first use."""
        return StepSlots(self.host.slot)

    @cached_property
    def viewpoint(self) -> Viewpoint:
        unsaved = self.task.unsaved_state
        if self.parent and not self.is_saved:
            outer = self.parent.viewpoint
            return replace(outer, unsaved={**outer.unsaved, **unsaved})
        return Viewpoint(self.host.run.version, self.task.configurable, unsaved, self.files.paths)

    @property
    def has_finished(self) -> bool:
        return not self.is_open and self.ended_by is None

    def call_key(self, *identity: object) -> str:
        """A key that the same call gets in every replay, and identical calls get in turn."""
        return self.calls.take_key(self.holder, self.calls.stem(*identity))

    def enclosing_call(self) -> CallFrame | None:
        """The tool or effect of this step that the caller is inside."""
        call = enclosing_call.get()
        return call if call and call.attempt.calls is self.calls else None

    def enclosing_calls(self) -> Iterator[CallFrame]:
        call = self.enclosing_call()
        while call:
            yield call
            call = call.outer

    def write(self, writes: Sequence[tuple[str, Any]]) -> None:
        """Write to state, as returning an update does. A call that does must on a replay too."""
        for call in self.enclosing_calls():
            if call.attempt is self:
                call.writes += [each for each in writes if not each[0].startswith("__")]
        if self.is_open:
            self.send(writes)

    def close(self, ended_by: BaseException | None = None) -> None:
        self.is_open, self.ended_by = False, ended_by
        self.files.at_work.discard(self)
        if self.parent and (ended_by is not None or not self.is_saved):
            self.parent.tasks += self.tasks

    def hand_up_trail(self) -> None:
        """For a step's last try, if a retry of its parent would come through here again."""
        if self.parent and (self.ended_by is not None or not self.is_saved):
            self.parent.trail += self.trail

    def require_open(self, function: str) -> None:
        if not self.is_open:
            raise self.error(f"{function} was called after the step ended. Await it in the step.")

    def log_start(self) -> None:
        start, self.unlogged_start = self.unlogged_start, None
        if start:
            self.host.drift_sample.ran(self.sampled_as)
            self.host.events.emit("step_started", self.step, start)

    def emit(self, type: str, **data: Any) -> None:
        self.log_start()
        self.host.events.emit(type, self.step, data)

    def trace(self, type: str, **data: Any) -> None:
        """Log what went into this step. The step does not count as finished until it is stored."""
        self.has_trace = True
        self.emit(type, **data)

    def lineage(self) -> Iterator["Attempt"]:
        """This attempt, then those that it is inside."""
        attempt: Attempt | None = self
        while attempt:
            yield attempt
            attempt = attempt.parent

    def forgo_caching(self) -> None:
        for attempt in self.lineage():
            attempt.lookups = None

    @contextmanager
    def looking_up(self) -> Iterator[None]:
        """What a step makes of a lookup that failed would stay after the cause had gone."""
        try:
            yield
        except BaseException:
            self.forgo_caching()
            raise

    def note_lookup(self, kind: str, arguments: dict[str, Any], found: Iterable[object]) -> None:
        if lists := [each.lookups for each in self.lineage() if each.lookups is not None]:
            lookup = Lookup(kind, arguments, fingerprint(*found))
            for lookups in lists:
                lookups.append(lookup)

    def pause(self, pause: Pause) -> NoReturn:
        self.pauses[pause.id] = pause
        self.halt(pause)
        raise interruption([pause])

    def take_pauses(self, task: Task, pauses: dict[str, Pause]) -> None:
        """Those of a step just inside this one."""
        self.pauses.update(pauses)
        for pause in pauses.values():
            self.halt(pause)
        for call in filter(None, (_origin(task, self), *(it.origin for it in self.lineage()))):
            call.inner_pauses.update(pauses)

    def drop_pauses(self, subgraph: CallFrame) -> None:
        """A subgraph that fails leaves no branch waiting, unless an effect's outcome is unknown."""
        if self.calls.unknown_outcome:
            return
        for id in subgraph.inner_pauses.copy():
            self.pauses.pop(id, None)
            self.progress.pauses.pop(id, None)
        call = subgraph.outer
        while call:
            if call.pause and call.pause.id in subgraph.inner_pauses:
                call.pause = next(iter(self.pauses.copy().values()), None)
            call = call.outer

    def halt(self, pause: Pause) -> None:
        """Keep the caller from acting on a pause as if it were a failure, should it catch it."""
        _halted.set((self, pause))
        for call in self.enclosing_calls():
            call.pause = pause
        if pause.kind == "unknown_outcome":
            self.calls.unknown_outcome = pause

    def halt_for(self, signal: BaseException) -> None:
        """For a pause that reaches the caller from another thread or step."""
        interrupts = signal.args[0] if isinstance(signal, GraphInterrupt) else ()
        for pause in filter(None, (self.pauses.get(each.id) for each in interrupts[:1])):
            self.halt(pause)

    def insist_on_pause(self) -> None:
        if (halted := _halted.get()) and halted[0] is self:
            self.pause(halted[1])

    def insist_on_unknown_outcome(self) -> None:
        """No branch begins anything new, since any may have taken the question for an error."""
        if self.calls.unknown_outcome:
            self.pause(self.calls.unknown_outcome)

    def error(
        self, cause: str, remedy: str = "", kind: type[StepwellError] = SkillError
    ) -> Exception:
        return kind(f"Skill {self.host.run.skill!r}, step {self.step.name!r}: {cause}", remedy)

    def sign(self, error: Exception) -> bool:
        """Mark an error as this step's, unless it comes from one below."""
        is_new = not hasattr(error, _FAILED_STEP)
        vars(error).setdefault(_FAILED_STEP, self.step.name)
        return is_new


active: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
enclosing_call: ContextVar[CallFrame | None] = ContextVar("enclosing_call", default=None)
running_effect: ContextVar[str | None] = ContextVar("effect", default=None)
"""The key of the `@effect` that the caller is inside. All that it does is part of that call."""
driven_subgraph: ContextVar[CallFrame | None] = ContextVar("driven_subgraph", default=None)
"""The call of the subgraph that this branch last let run."""
_halted: ContextVar[tuple[Attempt, Pause] | None] = ContextVar("halted", default=None)


def _origin(task: Task, parent: Attempt) -> CallFrame | None:
    if task.is_call:
        return parent.task_calls.get(task.call_number)
    call = driven_subgraph.get()
    while call and call.attempt is not parent:
        call = call.attempt.origin
    return call or parent.node_call


def is_saved(task: Task, parent: Attempt | None, host: Host) -> bool:
    """Whether a replay finds a step again. Below one that is not saved, all get new ids."""
    return task.is_saved_by(host.checkpointer) and (parent is None or parent.is_saved)


def failed_step(error: BaseException) -> str | None:
    """The innermost step that `error` came from."""
    return getattr(error, _FAILED_STEP, None)


def interruption(pauses: Sequence[Pause]) -> GraphInterrupt:
    return GraphInterrupt(
        tuple(Interrupt(each.value, id=each.id, response_schema=each.schema) for each in pauses)
    )


def as_pause(interrupt: Interrupt, kind: PauseKind, scope: str, step: str) -> Pause:
    schema = interrupt.response_schema if isinstance(interrupt.response_schema, dict) else None
    return Pause(interrupt.id, kind, scope, step, plain(interrupt.value), schema)


def current_attempt(function: str, *, may_have_ended: bool = False) -> Attempt:
    attempt = active.get()
    if attempt is None:
        raise SkillError(
            f"{function} works only inside a step of a run.",
            "Use `stepwell run`, or stepwell.testing.run_skill in a test. In a thread that a step "
            "starts, run the work through contextvars.copy_context().",
        )
    if not may_have_ended:
        attempt.require_open(function)
    return attempt


def current_run() -> RunInfo:
    """Get the id, user, thread and other facts of the run that this step belongs to."""
    # An effect in flight goes on after its step was cancelled.
    return current_attempt("current_run()", may_have_ended=True).host.run


def blocking(awaitable: Awaitable[T]) -> T:
    """Call an async step function from a sync node, as in `blocking(recall("diet"))`."""

    async def wait() -> T:
        return await awaitable

    attempt = current_attempt("blocking()")
    if running_loop() is attempt.progress.loop:
        raise attempt.error("blocking() is for sync nodes.", "In async code, use await.")
    try:
        return block_on(attempt.progress.loop, wait())
    except GraphInterrupt as paused:
        attempt.halt_for(paused)
        raise
