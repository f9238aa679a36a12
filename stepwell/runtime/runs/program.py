"""Importing a version of a skill into this process, to run it or to read its threads' state."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self, get_type_hints

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import StateSnapshot

from stepwell.core.auth_user import with_auth_user
from stepwell.core.errors import NotFoundError, SkillError
from stepwell.graphs.agent.graph import with_graph
from stepwell.graphs.engine.compiling import CompiledGraph, compile_skill
from stepwell.graphs.engine.execution import Request
from stepwell.graphs.engine.patches import install_patches
from stepwell.graphs.engine.resuming import ResumeOptions
from stepwell.graphs.host import FileSteps, QuickSteps
from stepwell.graphs.loading.factories import AccessContext, FactoryRuntime
from stepwell.graphs.loading.importing import LoadedSkill, blaming, load
from stepwell.graphs.loading.inputs import needs_nothing
from stepwell.graphs.private_api.names import recast_checkpoint_ns
from stepwell.graphs.private_api.tasks import services
from stepwell.graphs.step.store import StepStore, UserStore
from stepwell.memory.permits import Lease
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.checkpoints.reading import HistoryEndedError
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.runs import reading, threads, unloading
from stepwell.runtime.runs.submission import default_id, is_reserved
from stepwell.runtime.serialization.classes import schema_types
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer
from stepwell.skills.reading.folder import SkillFolder

_programs: dict[str, "Program"] = {}
"""By digest, those through which this process has read state."""


class Program:
    """One version of a skill, imported and compiled, with the classes that its state may hold."""

    def __init__(self, skill: LoadedSkill) -> None:
        self.skill = skill
        self.graph = compile_skill(skill)
        self.quick_steps = QuickSteps()
        sources = (data for name, data in skill.folder.files.items() if name.endswith(".py"))
        self.file_steps = FileSteps(by_default=any(b"workspace" in data for data in sources))
        self._classes = schema_types(self.graph).union(skill.project_classes())

    def request(
        self, stored: Mapping[str, Any], assistant: str | None = None, user: str | None = None
    ) -> Request:
        context, config = stored["context"], {"configurable": {}, **(stored["config"] or {})}
        # Projects were written for a server that fills either of the two from the other.
        if self.skill.folder.project and isinstance(context, dict):
            own = (key for key in context if not (is_reserved(key) or key.startswith("langgraph_")))
            config["configurable"] = {key: context[key] for key in own} | config["configurable"]
        elif self.skill.folder.project and context is None and self.graph.context_schema:
            known = get_type_hints(self.graph.context_schema)
            context = {k: v for k, v in config["configurable"].items() if k in known}
            if not context and not needs_nothing(self.graph.context_schema):
                context = None
        # LangGraph makes `runtime.server_info` of these, so a caller's own must not stand.
        folder = self.skill.folder
        ids = {"assistant_id": assistant or default_id(folder.name), "graph_id": folder.graph_id}
        config |= {part: config.get(part, {}) | ids for part in ("configurable", "metadata")}
        fields = stored.get("auth_user") or (user and {"identity": user}) or None
        config["configurable"] = with_auth_user(config["configurable"], fields)
        return Request(
            stored["input"], context, config, "origin" in stored, ResumeOptions.of(stored)
        )

    @asynccontextmanager
    async def configured(
        self,
        request: Request,
        access: AccessContext = "threads.create_run",
        store: BaseStore | None = None,
        **ids: str,
    ) -> AsyncIterator["Program"]:
        """The program for one run, which differs only if a factory builds the graph."""
        config: Any = dict(request.config or {})
        config |= {part: config.get(part, {}) | ids for part in ("configurable", "metadata")}
        # Many a factory gives a graph without its tools unless this says that it is for a run.
        config["configurable"]["__is_for_execution__"] = access == "threads.create_run"
        folder, user = self.skill.folder, config["configurable"].get("langgraph_auth_user")
        granted = StepStore(store or InMemoryStore(), folder.name, folder.manifest)
        runtime = FactoryRuntime(access, request.context, user, granted)
        async with self.skill.configured(config, runtime) as skill:
            yield self if skill is self.skill else Program(skill)

    def store(self, tenant: Tenant, user: str | None, lease: Lease | None = None) -> UserStore:
        memory, shared = tenant.backend.memory, tenant.backend.library.shared_namespaces
        return UserStore(
            memory, tenant.name, user, lease, skill=self.skill.folder, all_shared=shared
        )

    def serializer(self, cipher: Cipher) -> StateSerializer:
        return StateSerializer(cipher, package=self.skill.package, allowed=self._classes)

    def checkpointer(self, tenant: Tenant, fence: Fence = UNFENCED) -> RedisCheckpointer:
        backend = tenant.backend
        serializer = self.serializer(backend.cipher)
        return RedisCheckpointer(
            backend.database,
            tenant.keys,
            serializer,
            fence=fence,
            recent=backend.recent,
            blobs=backend.blobs,
        )


def bare_checkpointer(tenant: Tenant, fence: Fence = UNFENCED) -> RedisCheckpointer:
    """A checkpointer for what needs no state decoded, and so none of a skill's classes."""
    backend = tenant.backend
    serializer = StateSerializer(backend.cipher)
    return RedisCheckpointer(
        backend.database, tenant.keys, serializer, fence=fence, blobs=backend.blobs
    )


def load_program(folder: SkillFolder) -> Program:
    """It blocks while the skill's modules run."""
    install_patches()
    return Program(with_graph(load(folder)))


@dataclass(frozen=True)
class View:
    """A thread's checkpoints, seen through a version of its skill."""

    program: Program
    graph: CompiledGraph
    checkpointer: RedisCheckpointer
    thread: str
    namespace: str = ""

    @classmethod
    def of(cls, tenant: Tenant, program: Program, thread: str, fence: Fence = UNFENCED) -> Self:
        return cls(program, program.graph, program.checkpointer(tenant, fence), thread)

    def inside(self, namespace: str | None) -> Self:
        """The same thread, in one of its subgraphs."""
        if not namespace:
            return self
        path = recast_checkpoint_ns(namespace)
        for name, subgraph in self.graph.get_subgraphs(namespace=path, recurse=True):
            if name == path and hasattr(subgraph, "channels"):
                return replace(self, graph=subgraph, namespace=namespace)  # type: ignore[arg-type]
        raise NotFoundError(
            f"Skill {self.program.skill.folder.name!r} has no subgraph at {namespace!r:.200}.",
            "Take the checkpoint from a task of the thread's state.",
        )

    def at(self, checkpoint: str | None = None) -> RunnableConfig:
        place = {"thread_id": self.thread, "checkpoint_ns": self.namespace}
        place |= {"checkpoint_id": checkpoint} if checkpoint else {}
        return {"configurable": place | services(self.checkpointer)}

    async def state(self, checkpoint: str | None, *, subgraphs: bool = True) -> StateSnapshot:
        return await self.graph.aget_state(self.at(checkpoint), subgraphs=subgraphs)

    async def history(
        self, checkpoint: str | None = None, **options: Any
    ) -> AsyncIterator[StateSnapshot]:
        """Newest first, as far back as the state is kept."""
        with suppress(HistoryEndedError):
            async for state in self.graph.aget_state_history(self.at(checkpoint), **options):
                yield state

    def blaming(self, failure: str) -> Any:
        """Reducers, validators and edges are the skill's code, and may raise anything."""
        skill = self.program.skill
        return blaming(skill.folder.name, skill.root, failure)


async def program_of(tenant: Tenant, digest: str) -> Program:
    if (program := _programs.get(digest)) is None:
        await free_versions(tenant.backend)  # A client has no job that does it.
        folder = await tenant.backend.library.folder(digest)
        try:
            program = _programs[digest] = await asyncio.to_thread(load_program, folder)
        except SkillError as error:
            raise SkillError(
                f"{error} Its state and its graph are read by importing it, so a server needs "
                "the same packages as the workers."
            ) from error.__cause__
    if program.skill.folder.pinned:
        unloading.note_use(digest)
    return program


async def free_versions(
    backend: Backend, let_go: Callable[[list[str]], Awaitable[list[str]]] | None = None
) -> None:
    """Unload those that are no longer wanted. `let_go` gives the ones that a worker can spare."""
    unwanted = await unloading.unwanted(backend.library, backend.settings.lease_seconds)
    if unwanted and let_go:
        unwanted = await let_go(unwanted)
    for digest in unwanted:
        _programs.pop(digest, None)
    await unloading.free(unwanted)


@asynccontextmanager
async def viewing(
    tenant: Tenant, thread: str, digest: str, run: str | None, fence: Fence = UNFENCED
) -> AsyncIterator[View]:
    """Where a factory builds the graph, it gets what `run` was submitted with."""
    loaded = await program_of(tenant, digest)
    if loaded.skill.factory is None or (run is None and not loaded.skill.is_unbuilt):
        yield View.of(tenant, loaded, thread, fence)
        return
    if run is None:
        user = (await threads.read(tenant, thread)).user
        request = loaded.request({"input": None, "context": None, "config": None}, None, user)
    else:
        stored = await reading.read(tenant, run, with_output=False)
        user, submitted = stored.run.user, await reading.read_request(tenant, stored.run)
        request = loaded.request(submitted, stored.record.assistant, user)
    store = loaded.store(tenant, user)
    access: AccessContext = "threads.read" if fence is UNFENCED else "threads.update"
    async with loaded.configured(request, access, store, thread_id=thread) as program:
        yield View.of(tenant, program, thread, fence)


def checkpoint_id(state: StateSnapshot) -> str:
    return str(state.config["configurable"]["checkpoint_id"])


def no_such_checkpoint(thread: str, checkpoint: str | None) -> NotFoundError:
    return NotFoundError(
        f"Thread {thread!r} has no checkpoint {checkpoint!r:.80}. Its history lists them."
    )
