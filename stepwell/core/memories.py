"""What is kept about a user or a group."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

MemoryKind = Literal["fact", "preference", "episode"]


class Provenance(BaseModel):
    """The step that wrote a memory."""

    model_config = ConfigDict(frozen=True)

    run: str | None = None
    step: str | None = None
    skill: str | None = None
    version: str | None = None


class Memory(BaseModel):
    """One thing that is kept about a user or a group."""

    model_config = ConfigDict(frozen=True)

    id: str
    text: str
    kind: MemoryKind = "fact"
    key: str | None = None
    valid_from: datetime | None = None
    metadata: dict[str, Any] = {}
    provenance: Provenance = Provenance()
    score: float | None = None
