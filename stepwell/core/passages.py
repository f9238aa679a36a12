"""What the documents say."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Passage(BaseModel):
    """A piece of a document, and where it came from."""

    model_config = ConfigDict(frozen=True)

    text: str
    source: str
    score: float = 0.0
    id: str = ""
    collection: str = ""
    heading: str | None = None
    page: int | None = None
    metadata: dict[str, Any] = {}
