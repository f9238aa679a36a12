"""What an ingestion did."""

from collections.abc import Callable

from pydantic import BaseModel

Progress = Callable[[int, int], object]


class Omission(BaseModel):
    """A file that an ingestion left out."""

    source: str
    """The file's path below the ingested folder."""
    reason: str
    """Why it was left out."""


class IngestReport(BaseModel):
    """The result of an ingestion: what became of each document."""

    collection: str
    """The name of the collection."""
    added: int = 0
    """How many documents were new."""
    updated: int = 0
    """How many documents had changed."""
    unchanged: int = 0
    """How many documents were the same as before."""
    removed: int = 0
    """How many documents were deleted, since they are no longer in the folder."""
    embedded: int = 0
    """How many passages were embedded."""
    failed: list[Omission] = []
    """Documents that could not be read. An earlier version of one stays as it was."""
    skipped: list[Omission] = []
    """Files that are no documents."""
    notes: list[str] = []
    """Remarks for a person, such as that nobody may read a document."""
