"""Settings of the skill library."""

from pydantic import BaseModel, Field


class LibrarySettings(BaseModel):
    require_review: bool = False
    """Turns review on for the whole deployment, until `stepwell skills review off`."""

    import_seconds: float = Field(120, gt=0)
    """How long publishing waits for a skill's code to import and compile."""

    route_threshold: float = Field(0.39, ge=0, le=1)
    """The least score at which a request is routed to a skill."""
