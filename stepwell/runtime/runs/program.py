"""One version of a skill, imported and compiled, with the classes that its state may hold."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, get_type_hints

from stepwell.graphs.agent.graph import with_graph
from stepwell.graphs.engine.compiling import compile_skill
from stepwell.graphs.engine.execution import Request
from stepwell.graphs.engine.patches import install_patches
from stepwell.graphs.engine.resume_options import ResumeOptions
from stepwell.graphs.host import FileSteps, QuickSteps
from stepwell.graphs.loading.importing import LoadedSkill, load
from stepwell.graphs.loading.inputs import needs_nothing
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.runtime.runs.submission import is_reserved
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import StateSerializer, schema_types
from stepwell.skills.reading.folder import SkillFolder


class Program:
    def __init__(self, skill: LoadedSkill) -> None:
        self.skill = skill
        self.graph = compile_skill(skill)
        self.quick_steps = QuickSteps()
        sources = (data for name, data in skill.folder.files.items() if name.endswith(".py"))
        self.file_steps = FileSteps(by_default=any(b"workspace" in data for data in sources))
        self._classes = schema_types(self.graph).union(skill.project_classes())

    def request(self, stored: Mapping[str, Any]) -> Request:
        context, config = stored["context"], {"configurable": {}, **(stored["config"] or {})}
        # Projects were written for a server that fills either of the two from the other.
        if self.skill.folder.project and isinstance(context, dict) and not config["configurable"]:
            config["configurable"] = {k: v for k, v in context.items() if not is_reserved(k)}
        elif self.skill.folder.project and context is None and self.graph.context_schema:
            known = get_type_hints(self.graph.context_schema)
            context = {k: v for k, v in config["configurable"].items() if k in known}
            if not context and not needs_nothing(self.graph.context_schema):
                context = None
        return Request(
            stored["input"], context, config, "origin" in stored, ResumeOptions.of(stored)
        )

    @asynccontextmanager
    async def configured(self, request: Request) -> AsyncIterator["Program"]:
        """The program for one run, which differs only if a factory builds the graph."""
        config: Any = request.config or {"configurable": {}}
        async with self.skill.configured(config, context=request.context) as skill:
            yield self if skill is self.skill else Program(skill)

    def serializer(self, cipher: Cipher) -> StateSerializer:
        return StateSerializer(cipher, package=self.skill.package, allowed=self._classes)

    def checkpointer(self, tenant: Tenant, fence: Fence = UNFENCED) -> RedisCheckpointer:
        serializer = self.serializer(tenant.backend.cipher)
        return RedisCheckpointer(tenant.backend.database, tenant.keys, serializer, fence=fence)


def load_program(folder: SkillFolder) -> Program:
    """It blocks while the skill's modules run."""
    install_patches()
    return Program(with_graph(load(folder)))
