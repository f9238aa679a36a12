"""`run_skill`: a skill's own code and the real step functions, on stores that are only lists."""

import asyncio
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from stepwell.config import limits
from stepwell.config.logging import ensure_logging
from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.loops import LoopThread, block_on
from stepwell.core.memories import Memory
from stepwell.core.plain import strictly_plain
from stepwell.core.schemas import misfit
from stepwell.core.settings import load_settings
from stepwell.graphs.execution import Execution, Failed, Paused, Request, Succeeded, Unfinished
from stepwell.graphs.host import Answer, Host, Pause, RunInfo
from stepwell.graphs.inputs import input_schema
from stepwell.runtime import trace
from stepwell.runtime.arguments import checked_groups, optional_name
from stepwell.runtime.encryption import Cipher
from stepwell.runtime.program import Program, load_program
from stepwell.runtime.records import Question
from stepwell.runtime.submission import check_input
from stepwell.skills.finding import find_skills
from stepwell.skills.folder import read_skill
from stepwell.testing import doubles

_MOST_WAITS = 1000


@dataclass(frozen=True)
class SkillResult:
    status: Literal["succeeded", "failed", "waiting"]
    output: Any = None
    error: str | None = None
    questions: list[Question] = field(default_factory=list)
    """Those left open when the answers ran out."""
    steps: list[trace.Step] = field(default_factory=list)
    effects: list[dict[str, Any]] = field(default_factory=list)
    """Each call that was made, with its `name` and `arguments`."""
    remembered: list[Memory] = field(default_factory=list)


def run_skill(
    path: str | os.PathLike[str],
    input: Any = None,
    *,
    answers: Iterable[Any] | Mapping[str, Any] = (),
    memories: Iterable[Any] = (),
    passages: Iterable[Any] | Mapping[str, Iterable[Any]] = (),
    effects: Mapping[str, Any] | None = None,
    model: Any = None,
    user: str | None = "test-user",
    groups: Iterable[str] = (),
    context: Any = None,
) -> SkillResult:
    """Run the skill in a folder until it ends or the answers run out. Waits take no time.

    `answers` are given in order, or by a part of their question. `memories` and `passages` are
    what every recall and retrieval finds. `effects` maps names to results, or to functions to call
    instead; an effect that is not named runs. `model` is a chat model, or a list of its replies.
    """
    ensure_logging()
    request = Request(**strictly_plain({"input": input, "context": context}, "The input", 2**62))
    graphs, journals = LoopThread("graphs"), LoopThread("journals")
    graphs.loop.set_default_executor(ThreadPoolExecutor(limits.THREADS))
    try:
        harness = _Harness(
            folder=Path(path),
            settings=load_settings(),
            loop=journals.loop,
            answers=doubles.Answers(answers),
            memories=doubles.Memories(memories, user),
            knowledge=doubles.Knowledge(passages),
            stand_ins=_stand_ins(effects or {}),
            model=doubles.chat_model(model),
            user=optional_name(user, "user"),
            groups=tuple(checked_groups(groups)),
        )
        return block_on(graphs.loop, harness.finish(request))
    finally:
        graphs.close()
        journals.close()


@dataclass
class _Harness:
    folder: Path
    settings: Settings
    loop: asyncio.AbstractEventLoop
    answers: doubles.Answers
    memories: doubles.Memories
    knowledge: doubles.Knowledge
    stand_ins: dict[str, Callable[..., Any]]
    model: Any
    user: str | None
    groups: tuple[str, ...]
    events: doubles.Events = field(default_factory=doubles.Events)
    store: doubles.Store = field(default_factory=doubles.Store)

    async def finish(self, request: Request) -> SkillResult:
        result = await self._run(self.folder, request, depth=0)
        calls = [e.data for e in self.events.log if e.type == "effect"]
        return replace(
            result,
            steps=trace.steps_of(self.events.log),
            effects=[
                {"name": call["name"], "arguments": call["arguments"]}
                for call in calls
                if call["state"] == "started"
            ],
            remembered=self.memories.remembered,
        )

    async def _run(self, folder: Path, request: Request, depth: int) -> SkillResult:
        loaded = await asyncio.to_thread(load_program, read_skill(folder))
        if loaded.skill.folder.manifest.memory != "none" and self.user is None:
            raise InvalidInputError(f"{folder} has a memory grant, so its runs need a user=.")
        request = replace(request, input={} if request.input is None else request.input)
        async with AsyncExitStack() as stack:
            program = await stack.enter_async_context(loaded.configured(request))
            check_input(request.input, program.skill.folder.name, input_schema(program.graph))
            if program.skill.lifespan:
                await stack.enter_async_context(program.skill.lifespan())
            journal = doubles.Journal()
            host = self._host(program, journal)
            for _ in range(_MOST_WAITS):
                match await Execution(program.graph, host, request).run():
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
                child = await self._child(pause.value, depth + 1)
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

    async def _child(self, call: dict[str, Any], depth: int) -> SkillResult:
        if depth > limits.CHILD_DEPTH:
            return SkillResult("failed", error=f"Runs may call one another {depth - 1} deep.")
        siblings = self.folder.absolute().parent
        for found in await asyncio.to_thread(find_skills, siblings):
            if found.name == call["skill"]:
                return await self._run(Path(found.place), Request(call["input"]), depth)
        raise NotFoundError(f"There is no skill {call['skill']!r} in {siblings}. Put it there.")

    def _host(self, program: Program, journal: doubles.Journal) -> Host:
        folder, run = program.skill.folder, str(uuid.uuid4())
        return Host(
            run=RunInfo(run, "test", self.user, self.groups, run, folder.name, folder.digest),
            manifest=folder.manifest,
            settings=self.settings,
            loop=self.loop,
            checkpointer=doubles.Checkpointer(serde=program.serializer(Cipher(None))),
            store=self.store,
            journal=journal,
            events=self.events,
            capacity=doubles.Capacity(),
            memories=self.memories,
            knowledge=self.knowledge,
            stand_ins=self.stand_ins,
            chat_model=self.model,
            skips_waits=True,
        )


def _stand_ins(effects: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    if not isinstance(effects, Mapping):
        raise InvalidInputError(f"effects is {effects!r:.80}. Give a dict from names to results.")
    return doubles.StandIns({name: _stand_in(given) for name, given in effects.items()})


def _stand_in(given: Any) -> Callable[..., Any]:
    def fixed(*args: Any, **kwargs: Any) -> Any:
        if isinstance(given, Exception):
            raise given
        return given

    return given if callable(given) else fixed


def _checked(answer: Any, pause: Pause) -> Any:
    value = strictly_plain(answer, "The answer", limits.INPUT_BYTES)
    if fault := misfit(value, pause.schema):
        raise InvalidInputError(
            f"The answer to {pause.value!r:.200} does not fit: {fault}. Correct it in answers=."
        )
    return value
