"""Settings of the skill library."""

from pydantic import BaseModel


class LibrarySettings(BaseModel):
    require_review: bool = False
    """Whether a published version waits for approval before it goes live."""
