"""Settings of ingestion and retrieval."""

from pydantic import BaseModel


class KnowledgeSettings(BaseModel):
    reranker: str | None = None
    """A cross-encoder that reorders the best passages."""
