"""One version of a skill, imported and compiled, with the classes that its state may hold."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from stepwell.graphs.compiling import compile_skill
from stepwell.graphs.loading import LoadedSkill, load
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.checkpoints.serializer import StateSerializer, schema_types
from stepwell.runtime.encryption import Cipher
from stepwell.runtime.fence import UNFENCED, Fence
from stepwell.skills.folder import SkillFolder


class Program:
    def __init__(self, skill: LoadedSkill) -> None:
        self.skill = skill
        self.graph = compile_skill(skill)
        self._classes = schema_types(self.graph).union(skill.project_classes())

    @asynccontextmanager
    async def configured(self, config: Mapping[str, Any] | None) -> AsyncIterator["Program"]:
        """The program for one run, which differs only if a factory builds the graph."""
        given: Any = {"configurable": {}, **(config or {})}
        async with self.skill.configured(given) as skill:
            yield self if skill is self.skill else Program(skill)

    def serializer(self, cipher: Cipher) -> StateSerializer:
        return StateSerializer(cipher, package=self.skill.package, allowed=self._classes)

    def checkpointer(self, tenant: Tenant, fence: Fence = UNFENCED) -> RedisCheckpointer:
        serializer = self.serializer(tenant.backend.cipher)
        return RedisCheckpointer(tenant.backend.database, tenant.keys, serializer, fence=fence)


def load_program(folder: SkillFolder) -> Program:
    """It blocks while the skill's modules run."""
    return Program(load(folder))
