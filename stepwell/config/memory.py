"""Settings of the memory service."""

from pydantic import BaseModel


class MemorySettings(BaseModel):
    memory_url: str | None = None
    """Where the memory service listens. Unset, one starts under `home` when first needed."""

    qdrant_url: str | None = None
    """A Qdrant server for the memory service. Unset, it embeds Qdrant."""
