"""LangGraph's private names for what a step calls: `interrupt()`, `@task`s and subgraphs.

Each goes by a counter in the step's scratchpad, or a function in its config. Those are replaced.
"""

import asyncio
import concurrent.futures
import functools
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_HIDDEN
from langgraph.pregel import Pregel
from langgraph.types import PregelExecutableTask

from stepwell.graphs.private_api import names
from stepwell.graphs.private_api.patching import Patch, unpatched

AnyFuture = asyncio.Future[Any] | concurrent.futures.Future[Any]
Write = Callable[[Sequence[tuple[str, Any]]], None]

_AFTER_BREAKPOINT = "stepwell_breakpoint"
"""In the metadata of a subgraph's checkpoint: whether it follows a step of `interrupt_after`."""

_answering = threading.Lock()


@dataclass(frozen=True)
class Interruption:
    """One call of `interrupt()`."""

    value: Any
    schema: dict[str, Any] | None
    validate: Callable[[Any], Any]
    module: str
    """Of the code that asks."""
    tools: list[str]
    """Those of the graph's `tools` step."""
    id_at: Callable[[int], str]
    """LangGraph's id for the step's question at that position."""


class TaskCall(Protocol):
    def number(self) -> int: ...

    async def anumber(self) -> int: ...

    def scheduled(self) -> None: ...

    def is_replayed(self, error: BaseException) -> bool: ...

    def runs_until(self, future: AnyFuture) -> None: ...


class SubgraphCall(Protocol):
    def stream(self, start: Callable[[int], Any]) -> Iterator[Any]: ...

    def astream(self, start: Callable[[int], Any]) -> AsyncIterator[Any]: ...


class Hooks(Protocol):
    takes_answers: bool
    saves_every_step: bool
    """Of a subgraph that would save only when it stops, and so be neither saved nor unsaved."""

    def write(self, writes: Sequence[tuple[str, Any]]) -> None: ...

    def answer_to(self, asked: Interruption) -> Any: ...

    def stop_at_breakpoint(self, checkpoints: list[str], steps: list[str], input: Any) -> None: ...

    def next_number(self, kind: Literal["task", "subgraph"]) -> int: ...

    def task_call(self, function: Any, input: Any) -> TaskCall | None: ...

    def subgraph_call(
        self, graph: Any, given: tuple[Any, ...], *, is_nested: bool
    ) -> SubgraphCall | None: ...


@dataclass(frozen=True)
class _SubgraphCounter:
    """Through it, a subgraph finds the step that calls it."""

    hooks: Hooks
    node: object
    number: int | None = None

    def __call__(self) -> int:
        return self.hooks.next_number("subgraph") if self.number is None else self.number


def hook_into(
    config: RunnableConfig, task: PregelExecutableTask, loop: Any, hooks: Hooks
) -> tuple[RunnableConfig, Write]:
    """The task's own scratchpad stays as it is: hooks in it would make a cycle of references."""
    given = config["configurable"]
    scratchpad = given[names.CONFIG_KEY_SCRATCHPAD]
    node = getattr(task.proc, "steps", [task.proc])[0]
    counters: dict[str, Any] = {"subgraph_counter": _SubgraphCounter(hooks, node)}
    if hooks.takes_answers:
        place = given[names.CONFIG_KEY_CHECKPOINT_NS]
        counter = functools.partial(_place_of_answer, scratchpad.resume, place, loop, hooks)
        counters["interrupt_counter"] = counter
    call = functools.partial(_call_task, given[names.CONFIG_KEY_CALL], loop, hooks)
    hooked = {
        names.CONFIG_KEY_SCRATCHPAD: replace(scratchpad, **counters),
        names.CONFIG_KEY_SEND: hooks.write,
        names.CONFIG_KEY_CALL: call,
    }
    return names.patch_configurable(config, hooked), given[names.CONFIG_KEY_SEND]


def _place_of_answer(answers: list[Any], namespace: str, loop: Any, hooks: Hooks) -> int:
    """`interrupt()` tells its counter nothing, so the question is read from its frame."""
    frame = sys._getframe(1)
    given = frame.f_locals
    adapter, tools = given["adapter"], getattr(loop.nodes.get("tools"), "bound", None)
    answer = hooks.answer_to(
        Interruption(
            value=given["value"],
            schema=adapter.json_schema() if adapter else given["response_schema"],
            validate=adapter.validate_python if adapter else lambda answer: answer,
            module=frame.f_back.f_globals.get("__name__", "") if frame.f_back else "",
            tools=list(getattr(tools, "tools_by_name", ())),
            id_at=functools.partial(names.interrupt_id, namespace),
        )
    )
    with _answering:
        answers.append(answer)
        return len(answers) - 1


def _call_task(
    submit: Callable[..., AnyFuture],
    loop: Any,
    hooks: Hooks,
    function: Any,
    input: Any,
    **options: Any,
) -> AnyFuture:
    call = hooks.task_call(function, input)
    number = None if call else hooks.next_number("task")

    def schedule(caller: Any, _: int, details: Any) -> Any:
        return loop.accept_push(caller, call.number() if call else number, details)

    async def aschedule(caller: Any, _: int, details: Any) -> Any:
        try:
            place = await call.anumber() if call else number
            return await loop.aaccept_push(caller, place, details)
        finally:
            if call:
                call.scheduled()

    chosen = aschedule if isinstance(loop, names.AsyncPregelLoop) else schedule
    vars(chosen)["__self__"] = loop  # A task's own calls find the loop here.
    try:
        future = submit(function, input, **options, schedule_task=chosen)
    except BaseException as error:
        if call:
            call.scheduled()
        if not (call and call.is_replayed(error)):
            raise
        future = concurrent.futures.Future()  # A task's error comes from `result()`.
        future.set_exception(error)
        return future
    if call:
        call.runs_until(future)
        if chosen is schedule:
            call.scheduled()
    return future


def _subgraph_patch(method: str) -> Patch:
    def call(graph: Any, input: Any, config: Any = None, **options: Any) -> Any:
        plain = unpatched[call]
        scratchpad = _scratchpad_in(config) or _scratchpad_in(names.var_child_runnable_config.get())
        counter: Any = getattr(scratchpad, "subgraph_counter", None)

        # A subgraph that is a node is called once, and its step says which it is.
        if not isinstance(counter, _SubgraphCounter) or graph is counter.node:
            return plain(graph, input, config, **options)
        whole = names.ensure_config(graph.config, config)
        is_nested = _scratchpad_in(whole) is scratchpad  # Else it was given a thread of its own.

        def start(number: int) -> Any:
            if not is_nested:
                return plain(graph, input, config, **options)
            numbered = replace(scratchpad, subgraph_counter=replace(counter, number=number))
            own = names.patch_configurable(config, {names.CONFIG_KEY_SCRATCHPAD: numbered})
            if options.get("durability") == "exit" and counter.hooks.saves_every_step:
                options["durability"] = "sync"
            return plain(graph, input, {**(config or {}), **own}, **options)

        settings = {"callbacks": None, "configurable": whole["configurable"]}
        given = (input, settings, options.get("context"))
        if found := counter.hooks.subgraph_call(graph, given, is_nested=is_nested):
            return getattr(found, method)(start)
        return plain(graph, input, config, **options)

    return Patch(Pregel, method, call)


def _scratchpad_in(config: Any) -> Any:
    return ((config or {}).get("configurable") or {}).get(names.CONFIG_KEY_SCRATCHPAD)


def takes_answers(loop: Any) -> bool:
    """Whether a subgraph's pauses are the run's, and not those of a thread of its own."""
    counter = getattr(_scratchpad_in(loop.config), "subgraph_counter", None)
    return isinstance(counter, _SubgraphCounter) and counter.hooks.takes_answers


def hold_breakpoints(loop: Any) -> None:
    """For a subgraph. LangGraph would pass its breakpoint whenever the run goes on."""
    before, after = loop.interrupt_before, loop.interrupt_after
    if not ((before or after) and takes_answers(loop)):
        return
    counter = _scratchpad_in(loop.config).subgraph_counter
    loop.interrupt_before = loop.interrupt_after = ()
    tick, put_checkpoint = loop.tick, loop._put_checkpoint

    def has_step_in(steps: Any) -> bool:
        return any(
            TAG_HIDDEN not in task.config.get("tags", ()) if steps == "*" else task.name in steps
            for task in loop.tasks.values()
        )

    def marking_put(metadata: dict[str, Any]) -> None:
        if metadata is not loop.checkpoint_metadata:
            metadata[_AFTER_BREAKPOINT] = metadata["source"] == "loop" and has_step_in(after)
        put_checkpoint(metadata)

    def stopping_tick() -> bool:
        goes_on: bool = tick()
        checkpoints = [loop.checkpoint["id"]] if loop.checkpointer else []
        is_after = loop.checkpoint_metadata.get(_AFTER_BREAKPOINT)
        if is_after is None:
            # Release 0.1.0 left no mark, and named some questions for a checkpoint further up.
            is_after = any(after == "*" or step in after for step in _last_steps(loop))
            checkpoints += loop.checkpoint_metadata.get("parents", {}).values()
        if is_after or (goes_on and has_step_in(before)):
            steps = [task.name for task in loop.tasks.values()]
            counter.hooks.stop_at_breakpoint(checkpoints, steps, loop.input)
        return goes_on

    loop.tick, loop._put_checkpoint = stopping_tick, marking_put


def _last_steps(loop: Any) -> set[str]:
    """Those that led to the checkpoint that the loop began with."""
    place = loop.prev_checkpoint_config
    if not (parent := place and loop.checkpointer.get_tuple(place)):
        return set()
    seen, sends = parent.checkpoint["versions_seen"], parent.checkpoint["channel_values"]
    now = loop.checkpoint["versions_seen"]
    ran = {step for step in now if now[step] != seen.get(step) and not step.startswith("__")}
    return ran | {send.node for send in sends.get(names.TASKS, ())}


PATCHES = [_subgraph_patch("stream"), _subgraph_patch("astream")]
