"""What the checks share. Every finding that is not `ok` has a remedy."""

from typing import Literal

from pydantic import BaseModel

from stepwell.core.errors import StepwellError, UnreachableError

PATIENCE_SECONDS = 1
ANSWER_SECONDS = 10
EMBEDDED_REMEDY = "`stepwell down` makes the embedded services start afresh."


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


def ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def warning(name: str, detail: str, remedy: str) -> Check:
    return Check(name=name, status="warning", detail=detail, remedy=remedy)


def failed(name: str, detail: str, remedy: str) -> Check:
    return Check(name=name, status="failed", detail=detail, remedy=remedy)


def cause_of(error: StepwellError) -> str:
    """An error's message, less its advice to run this very command."""
    return error.cause if isinstance(error, UnreachableError) else str(error)


def size(count: int) -> str:
    return f"{count / (1 << 30):,.1f} GiB" if count >> 30 else f"{count / (1 << 20):,.1f} MiB"
