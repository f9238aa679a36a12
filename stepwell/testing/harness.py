"""`run_skill`: a skill's own code and the real step functions, on stores that are only lists."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore

from stepwell.blobs.contents import Content
from stepwell.config import limits
from stepwell.config.logging import ensure_logging
from stepwell.core.arguments import checked_groups, optional_name
from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.inside import hosting
from stepwell.core.json.plain import plain, strictly_plain
from stepwell.core.json.schemas import misfit
from stepwell.core.loops import LoopThread, block_on
from stepwell.core.memories import Memory
from stepwell.core.passages import Passage
from stepwell.core.settings import load_settings
from stepwell.core.signals import BusinessKey
from stepwell.core.traced import CallDict
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.engine.execution import (
    Execution,
    Failed,
    Paused,
    Request,
    Succeeded,
    Unfinished,
)
from stepwell.graphs.engine.undoing import Undoing
from stepwell.graphs.host import Answer, Host, Parked, Pause, RunInfo, Wait
from stepwell.graphs.loading.inputs import context_shape, input_schema
from stepwell.runtime.records import Question, SignalWait
from stepwell.runtime.runs import trace
from stepwell.runtime.runs.program import load_program
from stepwell.runtime.runs.submission import check_context, check_input
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.skills.reading.finding import find_skills
from stepwell.skills.reading.folder import read_skill
from stepwell.testing import doubles
from stepwell.testing.files import TemporaryFiles

_MOST_WAITS = 1000

Opener = Callable[
    [str | None, Request, doubles.Journal], AbstractAsyncContextManager[tuple[CompiledGraph, Host]]
]
"""Prepares a run of the skill under test, or of the child with the given name."""

Passages = Iterable[str | Passage | Mapping[str, object]]


@dataclass(frozen=True)
class SkillResult:
    """What a skill did in `run_skill`."""

    status: Literal["succeeded", "failed", "cancelled", "waiting"]
    """How the run ended. It is still waiting if the answers or the signals ran out."""
    output: Any = None
    """The graph's output as JSON, if the run succeeded."""
    error: str | None = None
    """Why the run failed, if it did."""
    questions: list[Question] = field(default_factory=list)
    """The questions that were left open when the answers ran out."""
    signals: list[SignalWait] = field(default_factory=list)
    """The signals that it still waited for, with those of the runs that it started."""
    steps: list[trace.Step] = field(default_factory=list)
    """Each attempt at a step, as in a trace."""
    effects: list[CallDict] = field(default_factory=list)
    """Each call of an effect, a tool or an undo that was made."""
    remembered: list[Memory] = field(default_factory=list)
    """The memories that the run wrote."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The files in its workspace at the end, by path."""


def run_skill(
    path: str | os.PathLike[str],
    input: object = None,
    *,
    answers: Iterable[object] | Mapping[str, object] = (),
    signals: Iterable[tuple[str, BusinessKey, object]] = (),
    memories: Iterable[str | Memory | Mapping[str, object]] = (),
    passages: Passages | Mapping[str, Passages] = (),
    effects: Mapping[str, object] | None = None,
    model: BaseChatModel | Sequence[str | AIMessage] | None = None,
    user: str | None = "test-user",
    groups: Iterable[str] = (),
    context: object = None,
    files: Mapping[str, Content] | None = None,
    cancel: bool = False,
) -> SkillResult:
    """Run the skill in a folder until it ends or the answers run out. Waits take no time.

    `answers` are given in order, or by a part of their question. `memories` and `passages` are
    what every recall and retrieval finds. `effects` maps names to results, or to functions to call
    instead; an effect that is not named runs. `model` is a chat model, or a list of its replies.
    `files` are put into its workspace, which is temporary. With `cancel`, a run that has no answer
    left is cancelled. A run that is cancelled or fails undoes its effects, as on a worker.
    Each of `signals` is a name, a key and a value, which has come before the run starts.
    """
    ensure_logging()
    request = Request(**strictly_plain({"input": input, "context": context}, "The input", 2**62))
    user, groups = optional_name(user, "user"), tuple(checked_groups(groups))
    graphs, journals = LoopThread("graphs"), LoopThread("journals")
    graphs.loop.set_default_executor(ThreadPoolExecutor(limits.THREADS))
    try:
        events, memory = doubles.Events(), doubles.Memories(memories, user, groups)
        new_host = partial(
            Host,
            settings=load_settings(),
            loop=journals.loop,
            store=InMemoryStore(),
            events=events,
            slot=doubles.Slot(),
            memories=memory,
            knowledge=doubles.Knowledge(passages),
            stand_ins=_stand_ins(effects or {}),
            chat_model=doubles.chat_model(model),
            skips_waits=True,
        )
        opener = partial(_open, Path(path), user, groups, new_host)
        with hosting():
            given = doubles.Answers(answers), doubles.Signals(signals)
            rehearsal = Rehearsal(opener, *given, undoes=True, cancels=cancel)
            result = block_on(graphs.loop, rehearsal.play(request, files=files))
    finally:
        graphs.close()
        journals.close()
    made = [
        CallDict(name=event.data["name"], arguments=event.data["arguments"])
        for event in events.log
        if event.type == "effect" and event.data["state"] == "started"
    ]
    steps = trace.steps_of(events.log)
    return replace(result, steps=steps, effects=made, remembered=memory.remembered)


@dataclass(frozen=True)
class Rehearsal:
    """Plays a run to its end in this process. Answers come from a list, and waits take no time."""

    open: Opener
    answers: doubles.Answers
    signals: doubles.Signals = field(default_factory=doubles.Signals)
    undoes: bool = False
    cancels: bool = False

    async def play(
        self,
        request: Request,
        child: str | None = None,
        depth: int = 0,
        files: object = None,
        journal: doubles.Journal | None = None,
    ) -> SkillResult:
        if depth > limits.CHILD_DEPTH:
            return SkillResult("failed", error=f"Runs may call one another {depth - 1} deep.")
        request = replace(request, input={} if request.input is None else request.input)
        journal = journal or doubles.Journal()
        async with self.open(child, request, journal) as (graph, host):
            with ExitStack() as cleanup:
                workspace = TemporaryFiles(host, cleanup)
                if files:
                    await workspace.put(files)
                result = await self._finish(
                    graph, replace(host, files=workspace), request, journal, depth
                )
                if result.status == "waiting" and self.cancels and not depth:
                    result = SkillResult("cancelled")
                keeps = host.manifest.on_failure == "keep" or not self.undoes
                if result.status == "cancelled" or (result.status == "failed" and not keeps):
                    asked = await self._undo(graph, host, request, journal)
                    result = replace(result, status="waiting", questions=asked) if asked else result
                return replace(
                    result, files=workspace.contents(is_waiting=result.status == "waiting")
                )

    async def _finish(
        self,
        graph: CompiledGraph,
        host: Host,
        request: Request,
        journal: doubles.Journal,
        depth: int,
    ) -> SkillResult:
        waits: dict[str, Wait] = {}
        unanswered: dict[str, Pause] = {}
        for _ in range(_MOST_WAITS):
            parked = Parked(waits, {id: pause.scope for id, pause in unanswered.items()})
            match await Execution(graph, replace(host, parked=parked), request).run():
                case Succeeded(output):
                    return SkillResult("succeeded", plain(output))
                case Failed(error):
                    return SkillResult("failed", error=error)
                case Unfinished(refused):
                    for question in refused:
                        del journal.answers[question]
                case Paused(new, waits):
                    pauses = [pause for id, pause in unanswered.items() if id in waits] + new
                    if waiting := await self._settle(pauses, journal, host, depth):
                        return waiting
                    unanswered = {it.id: it for it in pauses if it.id not in journal.answers}
        return SkillResult("failed", error=f"The run waited {_MOST_WAITS:,} times and did not end.")

    async def _undo(
        self, graph: CompiledGraph, host: Host, request: Request, journal: doubles.Journal
    ) -> list[Question]:
        """Gives the questions that it stopped at, if any."""
        for _ in range(_MOST_WAITS):
            if not journal.standing:
                return []
            match await Undoing(graph, host, request).run():
                case Paused(pauses):
                    waiting = await self._settle(pauses, journal, host, 0)
                    asked = waiting.questions if waiting else []
                case _:
                    last = next(reversed(journal.standing.values()), None)
                    if not (asked := await last() if callable(last) else []) and callable(last):
                        journal.standing.popitem()
            if asked:
                return asked
        raise InvalidInputError(f"An undo failed {_MOST_WAITS:,} times.", "Correct `answers`.")

    async def _undo_child(
        self, name: str, request: Request, journal: doubles.Journal
    ) -> list[Question]:
        async with self.open(name, request, journal) as (graph, host):
            return await self._undo(graph, host, request, journal)

    async def _settle(
        self, pauses: list[Pause], journal: doubles.Journal, host: Host, depth: int
    ) -> SkillResult | None:
        """Answer what can be answered. If that is nothing, give what the run waits for."""
        known, left = len(journal.answers), SkillResult("waiting")
        for pause in pauses:
            if pause.kind == "child":
                call = pause.value
                request, own = Request(call["input"]), doubles.Journal()
                child = await self.play(request, call["skill"], depth + 1, None, own)
                if own.standing:
                    journal.standing[pause.id] = partial(
                        self._undo_child, call["skill"], request, own
                    )
                left.questions.extend(child.questions)
                left.signals.extend(child.signals)
                if child.status != "waiting":
                    journal.answers[pause.id] = Answer(child.status, child.error or child.output)
            elif pause.kind == "signal" and (given := self.signals.take(pause)):
                journal.answers[pause.id] = Answer("signal", given[0])
            elif pause.kind not in ("timer", "signal") and (
                given := self.answers.take(pause.value)
            ):
                journal.answers[pause.id] = Answer("person", _checked(given[0], pause))
            elif pause.seconds is not None:
                journal.answers[pause.id] = Answer("deadline")
            elif pause.kind == "signal":
                left.signals.append(doubles.as_signal_wait(pause))
            else:
                left.questions.append(doubles.as_question(pause, host.run.id))
        return left if len(journal.answers) == known else None


def _checked(answer: Any, pause: Pause) -> Any:
    value = strictly_plain(answer, "The answer", limits.INPUT_BYTES)
    if fault := misfit(value, pause.schema):
        raise InvalidInputError(
            f"The answer to {pause.value!r:.200} does not fit: {fault}.", "Correct it in `answers`."
        )
    return value


@asynccontextmanager
async def _open(
    path: Path,
    user: str | None,
    groups: tuple[str, ...],
    new_host: Callable[..., Host],
    child: str | None,
    request: Request,
    journal: doubles.Journal,
) -> AsyncIterator[tuple[CompiledGraph, Host]]:
    path = path if child is None else await _sibling(path, child)
    loaded = await asyncio.to_thread(load_program, read_skill(path))
    folder, run = loaded.skill.folder, str(uuid.uuid4())
    if folder.manifest.memory != "none" and user is None:
        raise InvalidInputError(f"{path} has a memory grant, so its runs need a user=.")
    async with loaded.configured(request) as program:
        check_input(request.input, folder.name, input_schema(program.graph))
        check_context(request.context, folder.name, context_shape(program.graph))
        async with program.skill.lifespan() if program.skill.lifespan else nullcontext():
            host = new_host(
                run=RunInfo(run, doubles.TENANT, user, groups, run, folder.name, folder.digest),
                manifest=folder.manifest,
                checkpointer=doubles.Checkpointer(serde=program.serializer(Cipher(None))),
                journal=journal,
                cache=doubles.Cache(),
            )
            yield program.graph, host


async def _sibling(path: Path, name: str) -> Path:
    siblings = path.absolute().parent
    for found in await asyncio.to_thread(find_skills, siblings):
        if found.name == name:
            return Path(found.place)
    raise NotFoundError(f"There is no skill {name!r} in {siblings}.", "Put it there.")


def _stand_ins(effects: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    if not isinstance(effects, Mapping):
        raise InvalidInputError(
            f"effects is {effects!r:.80}.", "Give a dict from names to results."
        )
    return doubles.StandIns({name: _stand_in(given) for name, given in effects.items()})


def _stand_in(given: Any) -> Callable[..., Any]:
    raises = issubclass(given if isinstance(given, type) else type(given), Exception)

    def fixed(*args: Any, **kwargs: Any) -> Any:
        if raises:
            raise given
        return given

    return given if callable(given) and not raises else fixed
