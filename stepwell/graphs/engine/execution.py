"""Taking a run's graph from wherever it stands to its next stop."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphDrained, GraphRecursionError, NodeTimeoutError
from langgraph.runtime import Runtime
from langgraph.types import Command

from stepwell.core.errors import FencedError, StepwellError, describe
from stepwell.core.inside import inside_step
from stepwell.core.json.plain import snapshot
from stepwell.core.loops import run_on
from stepwell.graphs.drift_sample import source_line
from stepwell.graphs.engine import retries
from stepwell.graphs.engine.attaching import save_attachments
from stepwell.graphs.engine.caching import StepCache
from stepwell.graphs.engine.compiling import CompiledGraph, context_keys
from stepwell.graphs.engine.resuming import ResumeOptions, StoppedRound
from stepwell.graphs.engine.steps import Steps
from stepwell.graphs.engine.streaming import Streaming
from stepwell.graphs.engine.waiting import WaitingSteps
from stepwell.graphs.host import Host, Pause, Wait
from stepwell.graphs.journal import recording
from stepwell.graphs.journal.attempt import Progress, failed_step
from stepwell.graphs.journal.branches import watch_tasks
from stepwell.graphs.journal.kinds.interrupts import breakpoint_at
from stepwell.graphs.loading.typed_values import typed_input
from stepwell.graphs.private_api import tasks
from stepwell.graphs.private_api.checkpoints import amendments_in, pending_steps
from stepwell.graphs.recorded import Recorded
from stepwell.graphs.step.model_events import ModelEvents
from stepwell.graphs.step.store import StepStore

_FIRST_STEP = "stepwell_first_step"
_ENTRIES_A_WRITE = 1000


@dataclass(frozen=True)
class Request:
    """What the run was submitted with."""

    input: Any
    context: Any = None
    config: dict[str, Any] | None = None
    is_fork: bool = False
    """A fork goes on from the thread's checkpoint, and its input is a change to that state."""
    resume_options: ResumeOptions = field(default_factory=ResumeOptions)


@dataclass(frozen=True)
class Succeeded:
    output: Any
    """A `snapshot`, which `plain` makes ordinary data of."""


@dataclass(frozen=True)
class Failed:
    error: str
    cause: BaseException | None = None


@dataclass(frozen=True)
class Paused:
    pauses: list[Pause]
    """Without those of `waits` that were open already."""
    waits: dict[str, Wait] = field(default_factory=dict)


@dataclass(frozen=True)
class Unfinished:
    """Another delivery is to go on from here."""

    refused: tuple[str, ...] = ()
    """Answers that a step turned down. Without them, it asks again."""


Outcome = Succeeded | Failed | Paused | Unfinished


class Execution:
    def __init__(self, graph: CompiledGraph, host: Host, request: Request) -> None:
        self._graph = graph
        self._host = host
        self._request = request
        self._progress = Progress(host, asyncio.get_running_loop())
        configurable = (request.config or {}).get("configurable") or {}
        user = dict(configurable.get("langgraph_auth_user") or {})
        cache = StepCache(host, request.context, configurable, user)
        edit = request.resume_options.command and request.resume_options.segment
        conditions = (host.run.version, host.retries, request.context, edit or None)
        self._waiting = WaitingSteps(host.parked, conditions)
        self._steps = Steps(self._progress, context_keys(graph), cache, self._waiting, self.stop)
        self._streaming = Streaming(graph, host.chunks)
        self._task: asyncio.Task[Outcome] | None = None
        self._is_stopped = False

    @property
    def has_effects_in_flight(self) -> bool:
        return any(call.is_acting for call in self._progress.in_flight.copy())

    @property
    def recorded_pauses(self) -> dict[str, Recorded]:
        """By id, what its steps have paused for."""
        return self._progress.recorded_pauses

    def drain(self, *, after_a_step: bool = False) -> None:
        """Start no further step. Any thread may call it."""
        if after_a_step:
            self._steps.drain_after_a_step = True
        else:
            self._steps.control.request_drain()

    def stop(self) -> None:
        """Cancel the steps, but let the effects in flight end. Any thread may call it."""
        if not self._is_stopped:
            self._is_stopped = True
            self._progress.loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    async def run(self) -> Outcome:
        if self._is_stopped:
            return Unfinished()
        self._task = asyncio.create_task(self._supervised())
        try:
            return await self._task
        except asyncio.CancelledError:
            if not self._is_stopped:
                raise
            return Unfinished()
        finally:
            try:
                await self._steps.bodies.settle()
            finally:
                await self._progress.workspaces.aclose()
            if self._task.done():
                self._steps.release()

    def _supervise(self) -> None:
        tasks.supervisor.set(self._steps)
        inside_step.set(True)
        watch_tasks(self._progress.loop)

    async def _supervised(self) -> Outcome:
        self._supervise()
        limit = self._host.manifest.run_timeout
        try:
            async with asyncio.timeout(limit and limit - self._host.usage.seconds) as timer:
                return await self._advance()
        except GraphDrained:
            return Unfinished()
        except FencedError:
            raise
        except Exception as error:  # noqa: BLE001 - whatever a skill raises is its run's failure
            await self._steps.bodies.settle()
            if timer.expired():
                outcome: Outcome = self._past_limit(f"ran for more than {limit:g} s", "run_timeout")
            else:
                outcome = self._failure(error)
            for attempt in self._steps.unfinished if isinstance(outcome, Failed) else ():
                if await run_on(self._host.loop, retries.after_failed_run(attempt)):
                    outcome = Unfinished()
            return outcome

    async def _advance(self) -> Outcome:
        run, request, resume_options = self._host.run, self._request, self._request.resume_options
        saved, place = await resume_options.starting_point(self._host)
        if "checkpoint_id" in place:
            await self._progress.workspaces.rewind(place["checkpoint_id"])
        if self._host.chunks:
            await self._host.chunks.replay_from(saved.checkpoint["id"] if saved else None)
        marks: dict[str, Any] = dict(saved.metadata) if saved else {}
        step = marks.get("step", -2)
        # Another delivery may have got as far as a checkpoint, and the input must count once.
        started = marks.get("run_id") == run.id
        if not started:
            self._record_start(saved)
        goes_on = request.is_fork or bool(
            resume_options.goes_on and (saved or resume_options.command)
        )
        first_step = marks[_FIRST_STEP] if started else step + (0 if goes_on else 2)
        config = self._config(first_step, place)
        self._steps.last_round = first_step + self._host.manifest.max_steps
        if saved and started:
            # A project's code is not pinned, and LangGraph would end the run without a word.
            if gone := sorted(pending_steps(saved.checkpoint) - self._graph.nodes.keys()):
                return Failed(
                    f"Skill {run.skill!r}: the run stopped at step {gone[0]!r}, which its code no "
                    "longer has. Bring the step back, restart the workers and retry the run."
                )
            if not resume_options.is_new_at(saved) and (
                breakpoint := await self._breakpoint(config)
            ):
                return Paused([breakpoint])
            return await self._stream(resume_options.as_input(self._graph, saved), config)
        if request.is_fork:
            if breakpoint := await self._breakpoint(config):
                return Paused([breakpoint])
            to_edit = request.input and saved and not amendments_in(saved.pending_writes)
            return await self._stream(Command(update=request.input) if to_edit else None, config)
        if "checkpoint_id" in place:
            self._steps.stopped_round = StoppedRound(is_past=True)
        elif saved and (goes_on or pending_steps(saved.checkpoint)):
            earlier = await run_on(self._host.loop, self._host.journal.inherited())
            self._steps.stopped_round = await StoppedRound.at(self._graph, config, earlier)
        if goes_on:
            self._steps.stopped_round.check_going_on()
        input = resume_options.as_input(self._graph, saved) if goes_on else request.input
        return await self._stream(input, config)

    def _record_start(self, saved: CheckpointTuple | None) -> None:
        """Where the thread stands. The run may go on to add writes to the same checkpoint."""
        host, log = self._host, self._progress.workspaces.log
        if host.recorder and (saved or log):
            writes = [list(write[:2]) for write in saved.pending_writes or ()] if saved else []
            start = {"checkpoint": saved and saved.checkpoint["id"], "files": len(log)}
            host.recorder.add([recording.note(host, "start", start | {"writes": writes})])

    async def _stream(self, input: Any, config: RunnableConfig) -> Outcome:
        keys, resume_options = self._graph.output_channels, self._request.resume_options
        await self._streaming.run(
            typed_input(self._graph, await save_attachments(input, self._graph, self._progress)),
            config,
            context=self._request.context,
            # A stream shows the whole state, as it does outside a run.
            output_keys=None if self._streaming.recorded else keys,
            interrupt_before=resume_options.interrupt_before,
            interrupt_after=resume_options.interrupt_after,
            durability="sync",
            control=self._steps.control,
        )
        root = self._steps.root
        assert root is not None
        config["configurable"].pop("checkpoint_id", None)  # The run has moved on from there.
        if root.is_at_breakpoint or self._steps.has_paused:
            await self._journal_pauses()
            # LangGraph reports a pause rather than a drain, and a drained step has yet to run.
            if self._progress.refused or self._progress.starts_again or self._steps.has_drained:
                return Unfinished(tuple(self._progress.refused))
            self._streaming.note_pause(root.values)
            if not self._progress.pauses:
                return Paused([await self._next_steps_question(config)])
            return self._paused()
        if not root.has_ended:
            return self._unheard_pause()
        output = root.values if (last := self._streaming.last_values) is None else last
        if not isinstance(keys, str):
            output = {key: output[key] for key in keys if key in output}
        return Succeeded(snapshot(output))

    def _paused(self) -> Paused:
        pauses = self._progress.pauses
        waits = self._waiting.waits(pauses)
        known = waits.keys() & self._host.parked.open.keys()
        return Paused([pause for id, pause in pauses.items() if id not in known], waits)

    def _unheard_pause(self) -> Failed:
        """LangGraph stops for a `@task`'s pause even if the step that called it went on."""
        first = next(iter(self._progress.pauses.values()), None)
        step = f", step {first.step!r}" if first else ""
        return Failed(
            f"Skill {self._host.run.skill!r}{step}: a @task paused, and its caller went on. "
            "Await the task, and let GraphInterrupt pass."
        )

    async def _journal_pauses(self) -> None:
        """So that a replay can tell the same question or child from another."""
        entries = self._progress.unwritten
        for at in range(0, len(entries), _ENTRIES_A_WRITE):
            some = entries[at : at + _ENTRIES_A_WRITE]
            await run_on(self._host.loop, self._host.journal.write(*some))

    def _config(self, first_step: int, place: dict[str, str]) -> RunnableConfig:
        host, given = self._host, self._request.config or {}
        streaming = self._streaming
        store = StepStore.of(host)
        runtime: Runtime[Any] = Runtime(store=store, stream_writer=streaming.write_custom)
        config: Any = {
            **given,
            "callbacks": [ModelEvents(), *streaming.callbacks()],
            # LangGraph counts afresh in each delivery, so `Steps` keeps the run's own count.
            "recursion_limit": self._recursion_limit() or host.manifest.max_steps + 2,
            "metadata": {
                **given.get("metadata", {}),
                "run_id": host.run.id,
                "stepwell_version": host.run.version,
                _FIRST_STEP: first_step,
                **self._request.resume_options.marks,
            },
            "configurable": {
                **given.get("configurable", {}),
                "run_id": host.run.id,
                **tasks.services(host.checkpointer, runtime, streaming),
                **place,
            },
        }
        return config  # type: ignore[no-any-return]

    def _recursion_limit(self) -> int | None:
        """LangGraph's own limit, if the request sets one, or the graph a lower one than ours."""
        own = (self._graph.config or {}).get("recursion_limit")
        lower = own if own and own <= self._host.manifest.max_steps else None
        return (self._request.config or {}).get("recursion_limit", lower)

    async def _breakpoint(self, config: RunnableConfig) -> Pause | None:
        """A graph that goes on passes its breakpoint, even if a crash kept it from asking."""
        before = self._request.resume_options.interrupt_before or self._graph.interrupt_before_nodes
        after = self._request.resume_options.interrupt_after or self._graph.interrupt_after_nodes
        if not (before or after):
            return None
        state = await self._graph.aget_state(config)
        parent = config["configurable"] | (state.parent_config or {}).get("configurable", {})
        last = await self._graph.aget_state({"configurable": parent})
        stops = any(before == "*" or task.name in before for task in state.tasks) or (
            state.tasks and any(after == "*" or task.name in after for task in last.tasks)
        )
        question = await self._next_steps_question(config) if stops else None
        return question if question and question.id not in self._host.journal.answers else None

    async def _next_steps_question(self, config: RunnableConfig) -> Pause:
        state = await self._graph.aget_state(config)
        return breakpoint_at(state.config["configurable"]["checkpoint_id"], list(state.next))

    def _failure(self, error: Exception) -> Outcome:
        if isinstance(error, NodeTimeoutError | TimeoutError) and self._progress.cut_off:
            return Paused(list(self._progress.cut_off.values()))
        step = failed_step(error)
        if isinstance(error, GraphRecursionError) and step is None:
            if error.args and (limit := self._recursion_limit()):
                return Failed(
                    f"Skill {self._host.run.skill!r} took more steps than its recursion_limit of "
                    f"{limit}. If that is no fault, raise it in the run's or the graph's config."
                )
            return self._past_limit("took more steps than it may", "max_steps")
        skill = f"Skill {self._host.run.skill!r}"
        message = describe(error)
        if not (isinstance(error, StepwellError) and message.startswith(skill)):
            place = (f", step {step!r}" if step else "") + source_line(error)
            message = f"{skill}{place}: {message}"
        if any(map(retries.blames_answer, self._steps.unfinished)):
            message += (
                "\nThe answer to its interrupt() may be at fault. `stepwell runs retry "
                f"{self._host.run.id}` or `stepwell runs fork {self._host.run.id}` asks again."
            )
        return Failed(message, error)

    def _past_limit(self, cause: str, setting: str) -> Failed:
        return Failed(
            f"Skill {self._host.run.skill!r} {cause}. If that is no fault, raise {setting} in "
            "skill.toml, publish, and retry the run with version 'latest'."
        )
