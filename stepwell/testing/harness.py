"""`run_skill`: a skill's own code and the real step functions, on stores that are only lists."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from stepwell.blobs.contents import Content
from stepwell.config import limits
from stepwell.config.logging import ensure_logging
from stepwell.config.settings import Settings
from stepwell.core.arguments import checked_groups, optional_name
from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.core.inside import hosting
from stepwell.core.json.plain import strictly_plain
from stepwell.core.loops import LoopThread, block_on
from stepwell.core.memories import Memory
from stepwell.core.passages import Passage
from stepwell.core.settings import load_settings
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.engine.execution import Request
from stepwell.graphs.host import Host, RunInfo
from stepwell.graphs.loading.inputs import context_shape, input_schema
from stepwell.runtime.runs import trace
from stepwell.runtime.runs.program import Program, load_program
from stepwell.runtime.runs.submission import check_context, check_input
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.skills.reading.finding import find_skills
from stepwell.skills.reading.folder import read_skill
from stepwell.testing import doubles
from stepwell.testing.rehearsal import Rehearsal, SkillResult

Passages = Iterable[str | Passage | Mapping[str, object]]


def run_skill(
    path: str | os.PathLike[str],
    input: object = None,
    *,
    answers: Iterable[object] | Mapping[str, object] = (),
    memories: Iterable[str | Memory | Mapping[str, object]] = (),
    passages: Passages | Mapping[str, Passages] = (),
    effects: Mapping[str, object] | None = None,
    model: BaseChatModel | Sequence[str | AIMessage] | None = None,
    user: str | None = "test-user",
    groups: Iterable[str] = (),
    context: object = None,
    files: Mapping[str, Content] | None = None,
) -> SkillResult:
    """Run the skill in a folder until it ends or the answers run out. Waits take no time.

    `answers` are given in order, or by a part of their question. `memories` and `passages` are
    what every recall and retrieval finds. `effects` maps names to results, or to functions to call
    instead; an effect that is not named runs. `model` is a chat model, or a list of its replies.
    `files` are put into its workspace, which is temporary.
    """
    ensure_logging()
    request = Request(**strictly_plain({"input": input, "context": context}, "The input", 2**62))
    user, groups = optional_name(user, "user"), tuple(checked_groups(groups))
    graphs, journals = LoopThread("graphs"), LoopThread("journals")
    graphs.loop.set_default_executor(ThreadPoolExecutor(limits.THREADS))
    try:
        harness = _Harness(
            folder=Path(path),
            settings=load_settings(),
            loop=journals.loop,
            answers=doubles.Answers(answers),
            memories=doubles.Memories(memories, user, groups),
            knowledge=doubles.Knowledge(passages),
            stand_ins=_stand_ins(effects or {}),
            model=doubles.chat_model(model),
            user=user,
            groups=groups,
        )
        with hosting():
            return block_on(graphs.loop, harness.finish(request, files))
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

    async def finish(self, request: Request, files: object) -> SkillResult:
        result = await Rehearsal(self._open, self.answers).play(request, files=files)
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

    @asynccontextmanager
    async def _open(
        self, child: str | None, request: Request, journal: doubles.Journal
    ) -> AsyncIterator[tuple[CompiledGraph, Host]]:
        folder = self.folder if child is None else await self._sibling(child)
        loaded = await asyncio.to_thread(load_program, read_skill(folder))
        if loaded.skill.folder.manifest.memory != "none" and self.user is None:
            raise InvalidInputError(f"{folder} has a memory grant, so its runs need a user=.")
        async with AsyncExitStack() as stack:
            program = await stack.enter_async_context(loaded.configured(request))
            name = program.skill.folder.name
            check_input(request.input, name, input_schema(program.graph))
            check_context(request.context, name, context_shape(program.graph))
            if program.skill.lifespan:
                await stack.enter_async_context(program.skill.lifespan())
            yield program.graph, self._host(program, journal)

    async def _sibling(self, name: str) -> Path:
        siblings = self.folder.absolute().parent
        for found in await asyncio.to_thread(find_skills, siblings):
            if found.name == name:
                return Path(found.place)
        raise NotFoundError(f"There is no skill {name!r} in {siblings}.", "Put it there.")

    def _host(self, program: Program, journal: doubles.Journal) -> Host:
        folder, run = program.skill.folder, str(uuid.uuid4())
        return Host(
            run=RunInfo(
                run, doubles.TENANT, self.user, self.groups, run, folder.name, folder.digest
            ),
            manifest=folder.manifest,
            settings=self.settings,
            loop=self.loop,
            checkpointer=doubles.Checkpointer(serde=program.serializer(Cipher(None))),
            store=self.store,
            journal=journal,
            events=self.events,
            slot=doubles.Slot(),
            memories=self.memories,
            knowledge=self.knowledge,
            cache=doubles.Cache(),
            stand_ins=self.stand_ins,
            chat_model=self.model,
            skips_waits=True,
        )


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
