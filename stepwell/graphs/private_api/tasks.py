"""The patches that put a supervisor around each task of a run's graph.

LangGraph offers no hook around a task that also reaches subgraphs and `@task`s. Each task passes
through one of two functions, so those are wrapped, as are the call of a graph, its start and its
wait for a round. Graphs outside a run are left as they are.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, UntrackedValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import END, START
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt, Overwrite, PregelExecutableTask, RetryPolicy

from stepwell.graphs.private_api import checkpoints, names, rounds
from stepwell.graphs.private_api.calls import (
    AnyFuture,
    Hooks,
    Write,
    hold_breakpoints,
    hook_into,
    takes_answers,
)
from stepwell.graphs.private_api.names import AsyncPregelLoop, ChannelWrite, PregelLoop
from stepwell.graphs.private_api.nodes import call_node
from stepwell.graphs.private_api.patching import Patch, unpatched
from stepwell.graphs.private_api.sends import own_input

Policies = Sequence[RetryPolicy]

_CACHED_TASKS = "stepwell_cached_tasks"
_NOT_YET = object()
_WIDE_ROUND = 100
_GATHER_SECONDS_A_TASK = 50e-6


@dataclass(slots=True)
class Task:
    """A node, a `Send` or a `@task` call that LangGraph is about to run."""

    _task: PregelExecutableTask
    _loop: Any
    _configurable: dict[str, Any]
    _graph_policies: Policies
    _input: Any = _NOT_YET

    @property
    def id(self) -> str:
        return self._task.id

    @property
    def name(self) -> str:
        return self._task.name

    @property
    def namespace(self) -> str:
        """The same whenever this task runs again from the same checkpoint."""
        return str(self.configurable["checkpoint_ns"])

    @property
    def root_checkpoint(self) -> str | None:
        by_namespace: dict[str, str] = self.configurable["checkpoint_map"]
        return by_namespace.get("")

    @property
    def checkpoint(self) -> str:
        """The id of the checkpoint of its own graph that it starts from."""
        return str(self._loop.checkpoint["id"])

    @property
    def round(self) -> int:
        """The number of its superstep, counted over the thread."""
        return int(self._loop.step)

    @property
    def routes(self) -> bool:
        """Whether it has a conditional edge, and so runs a function of the skill's."""
        return not all(isinstance(writer, ChannelWrite) for writer in self._task.writers)

    @property
    def has_timeout(self) -> bool:
        return self._task.timeout is not None

    @property
    def policies(self) -> Policies:
        return self._task.retry_policy or self._graph_policies

    @property
    def is_call(self) -> bool:
        """Whether it is a `@task`, whose function means the same wherever it is called."""
        return self._task.path[0] == names.PUSH and self._task.path[-1] is True

    @property
    def is_subgraph(self) -> bool:
        """Whether its node is a graph, as opposed to a function that may call one."""
        return isinstance(getattr(self._task.proc, "steps", [self._task.proc])[0], Pregel)

    @property
    def cache_key(self) -> tuple[Any, ...] | None:
        """Its function and the digest of its input, if it has a `CachePolicy`."""
        return self._task.cache_key and self._task.cache_key[:2]

    @property
    def cache_seconds(self) -> float | None:
        return self._task.cache_key.ttl if self._task.cache_key else None

    @property
    def is_cached(self) -> bool:
        return self.id in vars(self._loop).get(_CACHED_TASKS, ())

    @property
    def writes(self) -> list[tuple[str, Any]]:
        return list(self._task.writes)

    @property
    def interrupts(self) -> Sequence[Interrupt]:
        """Those that it paused for when it last ran, and perhaps some earlier ones."""
        return rounds.stored_interrupts(self._loop, self.id)

    @property
    def returned(self) -> Any:
        """What a `@task` gives its caller."""
        return dict(self._task.writes).get(names.RETURN)

    def take_cached(self, writes: Sequence[tuple[str, Any]]) -> None:
        self._task.writes.extend(writes)
        vars(self._loop).setdefault(_CACHED_TASKS, set()).add(self.id)

    def is_saved_by(self, checkpointer: BaseCheckpointSaver[Any]) -> bool:
        return type(self._loop.checkpointer) is type(checkpointer) and (
            self._loop.durability != "exit"
        )

    def is_in_graph_of(self, caller: "Task") -> bool:
        """Or in a subgraph of it, and not in a graph that was given a thread of its own."""
        return self._loop is caller._loop or bool(self._loop.is_nested)

    def follows_a_step_below(self, caller: "Task") -> bool:
        """Whether it is in a subgraph of the caller's in which another step has run."""
        seen = self._loop.checkpoint["versions_seen"]
        return self._loop is not caller._loop and any(not name.startswith("__") for name in seen)

    @property
    def configurable(self) -> Mapping[str, Any]:
        return self._task.config["configurable"]

    @property
    def unsaved_state(self) -> dict[str, object]:
        """The values that no checkpoint holds, with `...` for those that LangGraph works out."""
        given = self._task.input
        state = given if isinstance(given, dict) else getattr(given, "__dict__", {})
        untracked = {
            key: state.get(key, channel.value)
            for key, channel in self._loop.channels.items()
            if isinstance(channel, UntrackedValue)
        }
        return untracked | dict.fromkeys(self._loop.managed, ...)

    @property
    def call_number(self) -> object:
        """Of a `@task`, among its caller's."""
        path = self._task.path
        return path[2] if path[-1] is True else None

    @property
    def node(self) -> object:
        return getattr(self._task.proc, "steps", [self._task.proc])[0]

    @property
    def checkpoint_write(self) -> AnyFuture | None:
        """An `@entrypoint` starts while its checkpoint is still being stored."""
        return getattr(self._loop, "_put_checkpoint_fut", None)

    def update(self) -> Any:
        """What the task wrote to state, or returned."""
        writes = dict(self._task.writes)
        for returned in (names.RETURN, END):
            if returned in writes:
                return writes[returned]
        internal = ("__", "branch:", "join:")
        return {key: value for key, value in writes.items() if not key.startswith(internal)}

    def discard_writes(self) -> None:
        # LangGraph would store them beside the error, and later take the task for finished.
        self._task.writes.clear()

    def empty(self, keys: frozenset[str]) -> None:
        """Have the task that applies a run's input empty the keys that the input leaves out."""
        for key in sorted(keys - self._task.input.keys()):
            appends = isinstance(self._loop.channels[key], BinaryOperatorAggregate | DeltaChannel)
            self._task.writes.append((key, Overwrite([]) if appends else []))

    def prepare(self, config: RunnableConfig, hooks: Hooks) -> tuple[RunnableConfig, Write]:
        """The config for one attempt, and LangGraph's own way for it to write to state."""
        return hook_into(config, self._task, self._loop, hooks)

    def invoke(self, config: RunnableConfig) -> Any:
        return self._task.proc.invoke(self._own_input(), config)

    def ainvoke(self, config: RunnableConfig) -> Awaitable[Any]:
        node, input = self._task.proc, self._own_input()
        return node.ainvoke(input, config) if self.routes else call_node(node, input, config)

    def retry(self, attempt: Callable[[RunnableConfig], Any], policies: Policies) -> Any:
        """Hand the task back to LangGraph's retry loop, with `attempt` as its body."""
        return unpatched[_run](self._as(attempt), policies, self._configurable)

    async def aretry(
        self, attempt: Callable[[RunnableConfig], Awaitable[Any]], policies: Policies
    ) -> Any:
        """With nothing to retry or to time, that loop is needed only for what the task raises."""
        if not (policies or self.has_timeout):
            self.discard_writes()
            try:
                return await attempt(self._first_config())
            except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - raised below
                attempt = partial(self._end_with, error, self.writes)
        return await unpatched[_arun](self._as(attempt), policies, False, self._configurable)

    def _first_config(self) -> RunnableConfig:
        """As LangGraph's retry loop makes it for a first attempt."""
        runtime = self.configurable[names.CONFIG_KEY_RUNTIME]
        begun = runtime.patch_execution_info(node_first_attempt_time=time.time())
        given = self._configurable | {names.CONFIG_KEY_RUNTIME: begun}
        return names.patch_configurable(self._task.config, given)

    async def _end_with(self, error: BaseException, writes: rounds.Writes, _: object) -> NoReturn:
        self._task.writes.extend(writes)
        raise error

    def _own_input(self) -> Any:
        """Made only once it runs, so that the branches that wait take no memory."""
        if self._input is _NOT_YET:
            self._input = own_input(self._task, self._loop)
        return self._input

    def _as(self, attempt: Callable[[RunnableConfig], Any]) -> PregelExecutableTask:
        body: Any = SimpleNamespace()
        body.invoke = body.ainvoke = lambda _input, config: attempt(config)
        return replace(self._task, proc=body)


@dataclass(frozen=True)
class Root:
    """The run's own graph. Asking it at the end costs less than a stream of every step."""

    _loop: PregelLoop

    @property
    def values(self) -> Any:
        return self._loop.output

    @property
    def has_ended(self) -> bool:
        return self._loop.status == "done"

    @property
    def is_at_breakpoint(self) -> bool:
        return self._loop.status in ("interrupt_before", "interrupt_after")

    def release(self) -> None:
        """Once it has stopped. LangGraph's loop refers to itself, and holds the run's state."""
        self._loop._checkpointer_put_after_previous = None


class Supervisor(Protocol):
    root: Root | None

    def missing_results(self, thread: Sequence[Any], new: Any) -> list[Any]: ...

    def corrected_results(self, thread: Sequence[Any]) -> list[Any]: ...

    def graph_goes_on(self) -> None:
        """A graph begins from a checkpoint, and not from nothing."""

    def run(self, task: Task) -> Any: ...

    async def arun(self, task: Task) -> Any: ...


supervisor: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


def _supervised(task: PregelExecutableTask, policies: Policies | None, extra: Any) -> Task:
    loop = extra[names.CONFIG_KEY_CALL].keywords["schedule_task"].__self__
    if loop.checkpointer is None:
        # Under durability="sync", LangGraph waits for this even if a subgraph stores nothing.
        is_async = isinstance(loop, AsyncPregelLoop)
        loop._put_checkpoint_fut = asyncio.Future() if is_async else concurrent.futures.Future()
        loop._put_checkpoint_fut.set_result(None)
    return Task(task, loop, extra, policies or ())


def _run(task: PregelExecutableTask, policies: Policies | None, configurable: Any) -> Any:
    if current := supervisor.get():
        return current.run(_supervised(task, policies, configurable))
    return unpatched[_run](task, policies, configurable)


async def _arun(
    task: PregelExecutableTask, policies: Policies | None, stream: bool, configurable: Any
) -> Any:
    if current := supervisor.get():
        return await current.arun(_supervised(task, policies, configurable))
    return await unpatched[_arun](task, policies, stream, configurable)


def _first(loop: PregelLoop, **options: Any) -> Any:
    """How a graph begins."""
    current = supervisor.get()
    if current:
        loop.cache = None  # All users share it. The supervisor has one that keeps them apart.
        if loop.checkpoint["channel_versions"]:
            current.graph_goes_on()
    if current and not loop.is_nested:
        if current.root is None:
            current.root = Root(loop)
            rounds.watch(loop)
        if isinstance(loop.input, Command):
            _stack_update(loop, loop.input)
    elif current:
        loop.control = None  # It would drain by raising into its caller. The supervisor stops it.
        # In a delivery's first round LangGraph has every subgraph resume, and ignore its input.
        # With `checkpointer=True`, what it would resume may be an earlier call.
        given = loop.config["configurable"]
        if loop.checkpoint_metadata.get("parents") != given.get(names.CONFIG_KEY_CHECKPOINT_MAP):
            given.pop(names.CONFIG_KEY_RESUMING, None)
        hold_breakpoints(loop)
        if takes_answers(loop):
            rounds.watch(loop)
    resumes = loop.config["configurable"].get(names.CONFIG_KEY_RESUMING)
    if current and isinstance(loop.input, dict) and not resumes:
        _answer_open_calls(loop, current)
    return unpatched[_first](loop, **options)


def _answer_open_calls(loop: Any, supervisor: Supervisor) -> None:
    """If its input takes the place of unfinished steps, or of another input, as in an edit."""
    replaced = loop.checkpoint["channel_values"].get(START)
    if not (isinstance(replaced, dict) or checkpoints.pending_steps(loop.checkpoint)):
        return
    edits = checkpoints.amendments_in(loop.checkpoint_pending_writes)
    for key, channel in loop.channels.items():
        if isinstance(channel, checkpoints.REDUCING) and channel.is_available():
            thread = checkpoints.previewed(channel, [value for name, value in edits if name == key])
            new = loop.input.get(key, [])
            if not isinstance(thread, list) or checkpoints.as_overwrite(new):
                continue
            corrected = supervisor.corrected_results(thread)
            # Only a reducer that replaces messages by their ids can take a correction.
            if corrected and len(checkpoints.previewed(channel, [corrected])) > len(channel.get()):
                corrected = []
            results = corrected + supervisor.missing_results(thread, new)
            if isinstance(replaced, dict):
                results = _brought_by(replaced.get(key), thread, results)
            if results:
                loop.input = loop.input | {key: results + (new if isinstance(new, list) else [new])}


def _brought_by(input: Any, thread: list[Any], missing: list[Any]) -> list[ToolMessage]:
    """The missing results and the corrections that an input had brought, as its journal told."""
    calls = {it.tool_call_id for it in missing}
    ids = {it.id for it in thread if isinstance(it, ToolMessage)} - {None}
    results = [it for it in input if isinstance(it, ToolMessage)] if isinstance(input, list) else []
    return [it for it in results if it.tool_call_id in calls or it.id in ids]


def _stack_update(loop: PregelLoop, command: Command[Any]) -> None:
    """Have a command's update carry those that the checkpoint has had, and replace them."""
    pending = loop.checkpoint_pending_writes
    if update := command._update_as_tuples():
        writes = checkpoints.stacked(loop.specs, checkpoints.amendments_in(pending), update)
        checkpoints.rehearse(loop.channels, writes)
        loop.checkpoint_pending_writes = [w for w in pending if w[0] != names.NULL_TASK_ID]
        loop.input = replace(command, update=writes)


def _atick(runner: Any, tasks: Sequence[Any], **options: Any) -> AsyncIterator[None]:
    ends: AsyncIterator[None] = unpatched[_atick](runner, tasks, **options)
    return _in_batches(ends, len(tasks)) if supervisor.get() and len(tasks) > _WIDE_ROUND else ends


async def _in_batches(ends: AsyncIterator[None], width: int) -> AsyncIterator[None]:
    """Let a wide round's tasks end in batches. Each one's writes are still stored at once.

    Whenever one has ended, LangGraph waits afresh on all the others, which is quadratic.
    """
    async for _ in ends:
        yield
        await asyncio.sleep(width * _GATHER_SECONDS_A_TASK)


def _start_task(work: Any, loop: asyncio.AbstractEventLoop, *, lazy: bool, **options: Any) -> Any:
    """From Python 3.12 on, LangGraph would begin a task in the midst of the code that submits it.

    A step's writes would then leave a turn of the loop before its events, and cost another fsync.
    """
    return unpatched[_start_task](work, loop, lazy=lazy or bool(supervisor.get()), **options)


def _output_writes(loop: PregelLoop, task: str, writes: Any, *, cached: bool = False) -> None:
    """A stream marks the update of a cached step."""
    is_cached = cached or task in vars(loop).get(_CACHED_TASKS, ())
    unpatched[_output_writes](loop, task, writes, cached=is_cached)


PATCHES = [
    Patch(names.runner, "run_with_retry", _run),
    Patch(names.runner, "arun_with_retry", _arun),
    Patch(names.PregelRunner, "atick", _atick),
    Patch(names.executor, "run_coroutine_threadsafe", _start_task),
    Patch(PregelLoop, "_first", _first),
    Patch(PregelLoop, "output_writes", _output_writes),
]


def services(
    checkpointer: BaseCheckpointSaver[Any], runtime: Runtime[Any] | None = None, stream: Any = None
) -> dict[str, Any]:
    """Entries for `configurable` that lend a shared, compiled graph one run's own services."""
    lent: dict[str, Any] = {names.CONFIG_KEY_CHECKPOINTER: checkpointer}
    if runtime is not None:
        lent[names.CONFIG_KEY_RUNTIME] = runtime
        # Its presence makes each graph keep the runtime's stream writer.
        lent[names.CONFIG_KEY_STREAM] = stream
    return lent
