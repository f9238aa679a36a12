"""A thread's checkpoints, seen through a version of its skill. This imports that version here."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from stepwell.core.errors import NotFoundError, SkillError
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.loading.importing import blaming
from stepwell.graphs.private_api.names import recast_checkpoint_ns
from stepwell.graphs.private_api.tasks import services
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.runs import reading
from stepwell.runtime.runs.program import Program, load_program

_programs: dict[str, Program] = {}
"""By digest. A version's modules stay imported anyway, so there is nothing to gain by evicting."""


@dataclass(frozen=True)
class View:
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

    def history(self, **options: Any) -> AsyncIterator[StateSnapshot]:
        return self.graph.aget_state_history(self.at(), **options)

    def blaming(self, failure: str) -> Any:
        """Reducers, validators and edges are the skill's code, and may raise anything."""
        skill = self.program.skill
        return blaming(skill.folder.name, skill.root, failure)


async def program_of(tenant: Tenant, digest: str) -> Program:
    if digest not in _programs:
        folder = await tenant.backend.library.folder(digest)
        try:
            _programs[digest] = await asyncio.to_thread(load_program, folder)
        except SkillError as error:
            raise SkillError(
                f"{error} Its state and its graph are read by importing it, so a server needs "
                "the same packages as the workers."
            ) from error.__cause__
    return _programs[digest]


@asynccontextmanager
async def viewing(
    tenant: Tenant, thread: str, digest: str, run: str | None, fence: Fence = UNFENCED
) -> AsyncIterator[View]:
    """Where a factory builds the graph, it gets what `run` was submitted with."""
    loaded = await program_of(tenant, digest)
    if run is None or loaded.skill.factory is None:
        yield View.of(tenant, loaded, thread, fence)
        return
    stored = await reading.read(tenant, run, with_output=False)
    request = await reading.read_request(tenant, stored.run)
    async with loaded.configured(loaded.request(request)) as program:
        yield View.of(tenant, program, thread, fence)


def checkpoint_id(state: StateSnapshot) -> str:
    return str(state.config["configurable"]["checkpoint_id"])


def no_such_checkpoint(thread: str, checkpoint: str | None) -> NotFoundError:
    return NotFoundError(
        f"Thread {thread!r} has no checkpoint {checkpoint!r:.80}. Its history lists them."
    )
