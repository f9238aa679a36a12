"""What an ingestion did."""

from collections.abc import Callable

from pydantic import BaseModel

Progress = Callable[[int, int], object]


class Omission(BaseModel):
    source: str
    reason: str


class IngestReport(BaseModel):
    """Documents by what became of them, and how many passages were embedded."""

    collection: str
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    embedded: int = 0
    failed: list[Omission] = []
    """Documents that could not be read. An earlier version of one stays as it was."""
    skipped: list[Omission] = []
    """Files that are no documents."""
    notes: list[str] = []
