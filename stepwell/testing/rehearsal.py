"""Playing a run to its end in this process: answers come from a list, and waits take no time."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.plain import strictly_plain
from stepwell.core.json.schemas import misfit
from stepwell.core.memories import Memory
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
from stepwell.graphs.host import Answer, Host, Pause
from stepwell.runtime.records import Question
from stepwell.runtime.runs import trace
from stepwell.testing import doubles
from stepwell.testing.files import TemporaryFiles

_MOST_WAITS = 1000

Opener = Callable[
    [str | None, Request, doubles.Journal], AbstractAsyncContextManager[tuple[CompiledGraph, Host]]
]
"""Prepares a run of the skill under test, or of the child with the given name."""


@dataclass(frozen=True)
class SkillResult:
    """What a skill did in `run_skill`."""

    status: Literal["succeeded", "failed", "waiting"]
    """How the run ended. It is still waiting if the answers ran out."""
    output: Any = None
    """The graph's output as JSON, if the run succeeded."""
    error: str | None = None
    """Why the run failed, if it did."""
    questions: list[Question] = field(default_factory=list)
    """The questions that were left open when the answers ran out."""
    steps: list[trace.Step] = field(default_factory=list)
    """Each attempt at a step, as in a trace."""
    effects: list[CallDict] = field(default_factory=list)
    """Each call of an effect or a tool that was made."""
    remembered: list[Memory] = field(default_factory=list)
    """The memories that the run wrote."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The files in its workspace at the end, by path."""


@dataclass(frozen=True)
class Rehearsal:
    open: Opener
    answers: doubles.Answers

    async def play(
        self, request: Request, child: str | None = None, depth: int = 0, files: object = None
    ) -> SkillResult:
        if depth > limits.CHILD_DEPTH:
            return SkillResult("failed", error=f"Runs may call one another {depth - 1} deep.")
        request = replace(request, input={} if request.input is None else request.input)
        journal = doubles.Journal()
        async with self.open(child, request, journal) as (graph, host):
            with ExitStack() as cleanup:
                workspace = TemporaryFiles(host, cleanup)
                if files:
                    await workspace.put(files)
                result = await self._finish(
                    graph, replace(host, files=workspace), request, journal, depth
                )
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
        for _ in range(_MOST_WAITS):
            match await Execution(graph, host, request).run():
                case Succeeded(output):
                    return SkillResult("succeeded", output)
                case Failed(error):
                    return SkillResult("failed", error=error)
                case Unfinished(refused):
                    for question in refused:
                        del journal.answers[question]
                case Paused(pauses):
                    if open_questions := await self._settle(pauses, journal, host, depth):
                        return SkillResult("waiting", questions=open_questions)
        return SkillResult("failed", error=f"The run waited {_MOST_WAITS:,} times and did not end.")

    async def _settle(
        self, pauses: list[Pause], journal: doubles.Journal, host: Host, depth: int
    ) -> list[Question]:
        """Answer what can be answered. If that is nothing, give the open questions."""
        known, left = len(journal.answers), []
        for pause in pauses:
            if pause.kind == "child":
                call = pause.value
                child = await self.play(Request(call["input"]), call["skill"], depth + 1)
                left += child.questions
                if child.status != "waiting":
                    journal.answers[pause.id] = Answer(child.status, child.error or child.output)
            elif pause.kind != "timer" and (given := self.answers.take(pause.value)):
                journal.answers[pause.id] = Answer("person", _checked(given[0], pause))
            elif pause.seconds is not None:
                journal.answers[pause.id] = Answer("deadline")
            else:
                left.append(doubles.as_question(pause, host.run.id))
        return left if len(journal.answers) == known else []


def _checked(answer: Any, pause: Pause) -> Any:
    value = strictly_plain(answer, "The answer", limits.INPUT_BYTES)
    if fault := misfit(value, pause.schema):
        raise InvalidInputError(
            f"The answer to {pause.value!r:.200} does not fit: {fault}.", "Correct it in `answers`."
        )
    return value
