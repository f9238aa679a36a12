"""What `skills drift` reports."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

Kind = Literal["failures", "new_error", "fixes", "path", "documents", "tool_schema"]


class Rate(BaseModel):
    count: int
    of: int
    """The runs in which it could have happened."""

    def __str__(self) -> str:
        return f"{self.count} of {self.of} ({self.count / self.of:.0%})"


class Finding(BaseModel):
    step: str
    kind: Kind
    evidence: str
    since: datetime
    earlier: Rate | None = None
    recent: Rate | None = None
    runs: list[str] = []
    """Some failed runs that show it, while they are retained."""
