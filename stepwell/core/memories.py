"""What is kept about a user or a group."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

MemoryKind = Literal["fact", "preference", "episode"]


class Provenance(BaseModel):
    """Where a memory came from. All is None for one that a program stored through a client."""

    model_config = ConfigDict(frozen=True)

    run: str | None = None
    step: str | None = None
    skill: str | None = None
    version: str | None = None
    turn: str | None = None
    """The id of the turn from which a model extracted it."""


class Memory(BaseModel):
    """One thing that is kept about a user or a group."""

    model_config = ConfigDict(frozen=True)

    id: str
    text: str
    kind: MemoryKind = "fact"
    key: str | None = None
    user: str | None = None
    group: str | None = None
    """A memory belongs to a user or to a group, never to both."""
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    """When a later memory with the same key superseded it."""
    expires_at: datetime | None = None
    conversation: str | None = None
    speaker: str | None = None
    """Set, with `conversation`, on a turn."""
    metadata: dict[str, Any] = {}
    provenance: Provenance = Provenance()
    score: float | None = None
    """From 0 to 1: how well it answered a recall, compared with the owner's other memories."""
