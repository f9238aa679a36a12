"""Settings of ingestion and retrieval. The memory service reads them."""

from pydantic import BaseModel, Field


class KnowledgeSettings(BaseModel):
    passage_tokens: int = Field(256, ge=64)
    """The most tokens in a passage, headings included. The embedder's window caps it."""

    reranker: str | None = None
    """A cross-encoder that reorders the best passages: a fastembed model, or an ONNX folder."""

    miss_similarity: float = Field(0.3, ge=0, le=1)
    """The cosine below which a query is logged as a miss. It suits the default embedder."""
