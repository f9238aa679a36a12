"""What a running graph needs from whoever runs it: a worker, or a test."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from stepwell.blobs.changes import Change
from stepwell.blobs.store import Blobs
from stepwell.config.settings import Settings
from stepwell.core.memories import Memory
from stepwell.core.passages import Passage
from stepwell.graphs.drift_sample import DriftSample
from stepwell.graphs.recorded import Playback, Recorder
from stepwell.skills.library.version import SkillVersion
from stepwell.skills.reading.manifest import Manifest

QuestionKind = Literal["ask", "interrupt", "breakpoint", "unknown_outcome"]
PauseKind = QuestionKind | Literal["timer", "child", "signal"]
CallKind = Literal[
    "effect", "tool", "child", "task", "subgraph", "reply", "question", "ask", "timer", "signal"
]
ACTING = ("effect", "tool", "child", "task", "subgraph")
"""The kinds of call that can change the outside world."""
GiveBack = Callable[[], Awaitable[None]]

PEEK = "__stepwell_peek"
"""In the config of a read that changes nothing of what it gets, and that the graph will repeat."""


@dataclass(frozen=True)
class RunInfo:
    """The run that a step belongs to. The runtime binds it, and no step can change it."""

    id: str
    """The run's id."""
    tenant: str
    """The tenant that it belongs to."""
    user: str | None
    """The user that it acts for, if any."""
    groups: tuple[str, ...]
    """The groups of that user."""
    thread: str
    """The id of its thread."""
    skill: str
    """The name of its skill."""
    version: str
    """The digest of the version of the skill that it runs."""


class Rejection(NamedTuple):
    """Why a wait goes on although a signal has ended its earlier pause."""

    pause: str
    error: str


@dataclass(frozen=True)
class Pause:
    """Something that a step waits for: a person, a signal, a time or a child run."""

    id: str
    kind: PauseKind
    scope: str
    step: str
    value: Any = None
    schema: dict[str, Any] | None = None
    seconds: float | None = None
    rejection: Rejection | None = field(default=None, kw_only=True)
    approvers: Sequence[str] = ()
    """The groups whose members answer it. Without any, the run's user does."""


class Wait(NamedTuple):
    """What is kept of a pause so that its end wakes the right steps."""

    kind: PauseKind
    scope: str
    steps: tuple[str, ...]
    """Those that need not run again for as long as it, and their other pauses, are open."""


@dataclass(frozen=True)
class Parked:
    """What the run last waited for, as a delivery finds it."""

    waits: Mapping[str, Wait] = field(default_factory=dict)
    """By the pause's id. Without any, every paused step runs again."""
    open: Mapping[str, str] = field(default_factory=dict)
    """The scope of each pause that has not ended, or "" for that of a child run."""


@dataclass(frozen=True)
class Answer:
    """How a pause ended. A child run answers with its status, and its output or error."""

    source: Literal["person", "signal", "rejected", "deadline", "succeeded", "failed", "cancelled"]
    value: Any = None
    retries: int = 0
    """How often an operator had retried the run by then."""
    is_undone: bool = False
    """Whether the child run has undone its effects."""


@dataclass(frozen=True)
class Undone:
    """What became of an effect when its run was undone."""

    effect: str
    undo: str
    state: Literal["undone", "left", "raised", "not_made"]
    arguments: Any


@dataclass(frozen=True)
class Entry:
    """What the journal knows of one call that a step made."""

    id: str
    scope: str
    """The step, across its replays."""
    function: str
    arguments: Any
    """As people are shown them. The `id` stands for them in full."""
    state: Literal["ready", "started", "open", "done", "failed"]
    """It may be made; its outcome is unknown; it is a tool to be entered again; or it ended."""
    calls: int
    """How often it has been made."""
    kind: CallKind = "effect"
    within: str | None = None
    """The id of the tool call that made it, or "" if the step did. Release 0.1.0 left it out."""
    former: str = ""
    """The key that release 0.1.0 gave the call."""
    hint: str = ""
    """Among identical calls: the model's id for it, or the id of the call before it."""
    number: int = 0
    """LangGraph's, for a task or a subgraph. For a question, its place in time."""
    result: tuple[str, bytes] | None = None
    writes: tuple[str, bytes] | None = None
    """What it wrote to state other than by returning it."""
    failures: Sequence[str] = ()
    """What it raised, each time that the step's own code tried it."""
    retries: int = 0
    """How often an operator had retried the run by the last of those."""
    cause: str = ""
    """Why it may have taken place although it has no result."""
    given_up: int = 0
    """The depth of the step that failed on it for good, and whose caller may have gone on."""
    is_repeatable: bool = False
    delegates: bool = False
    """A tool that leaves its work to effects, tasks or agents, and so is safe to enter again."""
    has_twin: bool = False
    """An earlier call looked the same, and was made with other objects."""
    rivals: Sequence[str] = ()
    """The stems of the calls that replays have brought in its place."""
    replaced: bool = False
    """A person let a call with other arguments go ahead in its place."""
    passed: bool = False
    """Calls of other functions may go ahead, even if a replay does not bring this one."""
    changes: Sequence[str] = ()
    """For each of its failures and then its result, the id of the step's change of files, or ""."""
    folder: str = ""
    """Where the step's workspace was when the call ended, since its result may name that."""
    undo: str = ""
    """Where its undo is declared, for as long as the effect stands or may do so."""
    has_only_raised: bool = False
    """Whether it has an undo and raised an error, and nobody has had to be asked about it."""
    is_undone: bool = False
    is_vouched_for: bool = False
    """Whether its result is JSON that a person gave."""

    def stands_since(self, before: "Entry | None") -> bool | None:
        """True if it is now the newest effect to undo, False if none any more, or else None."""
        if not self.undo:
            return False if before and before.undo else None
        return None if before and (before.undo, before.state) == (self.undo, self.state) else True

    @property
    def key(self) -> str:
        """What people and other systems know the call by."""
        return self.former or self.id

    @property
    def is_format_1(self) -> bool:
        return self.within is None

    @property
    def may_have_acted(self) -> bool:
        return self.state != "ready" and (self.state != "failed" or bool(self.cause))

    @property
    def has_effect(self) -> bool:
        """Whether its step, started afresh, would repeat something."""
        is_own = self.kind in ACTING and self.kind != "subgraph" and self.state != "open"
        return self.is_format_1 or (is_own and self.may_have_acted and not self.is_repeatable)


class Journal(Protocol):
    @property
    def answers(self) -> Mapping[str, Answer]: ...

    @property
    def is_format_1(self) -> bool:
        """Whether the run began under release 0.1.0, which gave calls other keys."""

    @property
    def format_1_pauses(self) -> Mapping[str, Any]:
        """For such a run, the id of each pause that it has had, with its question if any."""

    def entries(self, scope: str) -> Mapping[str, Entry]: ...

    async def write(self, *entries: Entry, undone: Undone | None = None) -> None:
        """`undone` is logged with them."""

    async def to_undo(self) -> Sequence[Entry | None]:
        """The effects that have an undo, newest first. None stands for those of a child run."""

    async def inherited(self) -> Sequence[Entry]:
        """The entries of the runs before this one on its thread, since the last that succeeded."""


class Files(Protocol):
    """The log of changes to the thread's files. A change's blobs are stored before it is."""

    @property
    def log(self) -> Sequence[Change]:
        """As the delivery found it."""

    @property
    def has_store(self) -> bool:
        """Whether there is a blob store. Without one, `open` raises."""

    async def open(self) -> tuple[Sequence[Change], Blobs]:
        """The log as it is now, and where its blobs are."""

    async def record(self, change: Change, *entries: Entry) -> None:
        """Store a change and these entries of the journal, all or none."""

    def stage(self, change: Change, task: str, checkpoint: str) -> None:
        """Have a change stored with the writes of a task, which started from that checkpoint."""

    async def rewind(self, checkpoint: str) -> None:
        """Go back to the files of an earlier checkpoint, which the run branches from."""


@dataclass(frozen=True)
class StepRef:
    id: str
    name: str
    is_saved: bool
    """Whether its result is checkpointed, so that finishing it is progress."""


class Events(Protocol):
    def emit(self, type: str, step: StepRef, data: dict[str, Any]) -> None:
        """Log an event, from any thread, without waiting."""

    async def flush(self) -> None: ...


class Chunks(Protocol):
    """Where LangGraph's own stream goes, for a run whose client asked for it."""

    modes: frozenset[str]
    subgraphs: bool

    async def replay_from(self, checkpoint: str | None) -> None:
        """Be told where this delivery starts, before it streams anything."""

    def write(self, namespace: tuple[str, ...], mode: str, data: Any, task: str | None) -> None:
        """From any thread, without waiting."""

    def note_pause(self, values: Any, output_keys: list[str] | None) -> None: ...


class Slot(Protocol):
    async def borrow(self) -> GiveBack | None:
        """Room for one more step beside the one that every running run may take."""

    async def throttle(self, model: str) -> None:
        """Wait for this run's turn to call a model."""


class Memories(Protocol):
    async def recall(self, query: str, *args: Any, **options: Any) -> list[Memory]: ...

    async def remember(self, text: str, *args: Any, **details: Any) -> Memory: ...

    async def remember_turns(
        self, turns: Iterable[Mapping[str, Any]], *args: Any, **details: Any
    ) -> list[Memory]: ...


class Knowledge(Protocol):
    async def retrieve(
        self, collection: str, query: str, *args: Any, **options: Any
    ) -> list[Passage]: ...

    async def skip(self, collection: str, query: str) -> dict[str, float] | None:
        """Why the query needs no lookup, if a tuned router says so."""


class Cache(Protocol):
    """The serialized results of steps with a `CachePolicy`."""

    async def get(self, key: str) -> tuple[str, bytes] | None: ...

    async def put(self, key: str, value: tuple[str, bytes], seconds: float | None) -> None: ...


Restrict = Callable[[Iterable[Collection[str]]], Awaitable[None]]
"""Have the run's thread read only by those who have one group out of each of these."""


class Skills(Protocol):
    async def fitting(self, request: str) -> dict[str, float]:
        """The scores of the live skills that fit a request, best first."""

    async def live(self, name: str) -> SkillVersion | None: ...


@dataclass
class Usage:
    """What the run has used so far, over all its deliveries."""

    seconds: float = 0
    tokens: int = 0
    cost: float = 0


class QuickSteps(set[str]):
    """The steps of one version that took next to no time when they last ran in this process."""

    _SECONDS = 0.1
    _MOST = 1000

    def note(self, step: str, seconds: float) -> None:
        if seconds > self._SECONDS:
            self.discard(step)
        elif len(self) < self._MOST:
            self.add(step)


class FileSteps:
    """Which steps of one version have used their workspace in this process."""

    _MOST = 1000

    def __init__(self, *, by_default: bool = False) -> None:
        self._by_default = by_default
        self._used: dict[str, bool] = {}

    def may_use_files(self, step: str) -> bool:
        return self._used.get(step, self._by_default)

    def note(self, step: str, has_used: bool) -> None:
        if len(self._used) < self._MOST:
            self._used[step] = has_used or self._used.get(step, False)


@dataclass(frozen=True, kw_only=True)
class Host:
    run: RunInfo
    manifest: Manifest
    settings: Settings
    loop: asyncio.AbstractEventLoop
    """Where the journal does what a step may block on. So it is never the graph's loop."""
    checkpointer: BaseCheckpointSaver[Any]
    store: BaseStore
    journal: Journal
    events: Events
    slot: Slot
    memories: Memories
    knowledge: Knowledge
    cache: Cache
    is_pinned: bool = True
    """Whether the run's version stands for its code, as a project's does not."""
    code: object = None
    """Keeps the run's version loaded, also for a step that goes on after it was given up."""
    restrict: Restrict | None = None
    skills: Skills | None = None
    files: Files | None = None
    chunks: Chunks | None = None
    recorder: Recorder | None = None
    playback: Playback | None = None
    """What answers every call, in `stepwell replay`."""
    parked: Parked = field(default_factory=Parked)
    usage: Usage = field(default_factory=Usage)
    drift_sample: DriftSample = field(default_factory=DriftSample)
    quick_steps: QuickSteps = field(default_factory=QuickSteps)
    file_steps: FileSteps = field(default_factory=FileSteps)
    retries: int = 0
    """How often an operator has retried the run."""
    watched_tools: frozenset[str] = frozenset()
    """Those whose calls are logged even if they change only the graph's state."""
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """What to call in place of the effects with these names."""
    chat_model: Any = None
    """What `chat_model()` gives in place of the configured model."""
    skips_waits: bool = False
    """Whether a failed step is tried again at once."""
