"""What the library knows about a version of a skill."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from stepwell.skills.reading.manifest import Manifest

Action = Literal["publish", "approve", "rollback", "retire"]
Status = Literal["pending", "live", "superseded", "retired"]


class Edge(NamedTuple):
    source: str
    target: str
    is_conditional: bool = False


class Outline(BaseModel):
    """What a graph declares of its shape. A router that names no targets adds no edges."""

    steps: list[str] = []
    edges: list[Edge] = []
    inner: dict[str, "Outline"] = {}
    """The subgraph of each step that has one."""


class Inspection(BaseModel):
    """What only importing and compiling a skill can tell."""

    model_config = ConfigDict(frozen=True)

    input_schema: dict[str, Any] | None = None
    context_shape: dict[str, Any] | None = None
    outline: Outline = Outline()


class SkillVersion(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    digest: str
    status: Status
    description: str
    manifest: Manifest
    input_schema: dict[str, Any] | None = None
    steps: list[str] = []
    author: str
    time: datetime
    note: str | None = None
    approved: bool
    """Whether its code may run: it passed review, or was published when none was required."""
    approved_by: str | None = None
    replaces: str | None = None
    """The version that was live before it, which is where a rollback goes."""
    project: str | None = None
    """The folder of its `langgraph.json`, if it has one. The library then holds no code of it."""

    @property
    def pinned(self) -> bool:
        return self.project is None

    @property
    def needs_user(self) -> bool:
        """A project's graphs were written for a store that belongs to no user."""
        return self.pinned and self.manifest.memory != "none"


class Signature(BaseModel):
    """Who makes a change, and why."""

    model_config = ConfigDict(frozen=True)

    by: str
    note: str | None = None


class Change(Signature):
    """One entry in the history of a skill."""

    action: Action
    digest: str
    time: datetime
