"""Runs and threads, as clients see them."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]
WaitingOn = Literal["person", "timer", "child", "operator"]
IfBusy = Literal["enqueue", "reject", "interrupt", "rollback"]

ENDED = ("succeeded", "failed", "cancelled")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Question(Record):
    """What a run needs a person to answer."""

    id: str
    kind: Literal["ask", "interrupt", "breakpoint", "unknown_outcome"]
    value: Any
    run: str
    """The run that asks, which may be a descendant of the one that shows the question."""
    step: str
    answer_schema: dict[str, Any] | None
    asked_at: datetime
    deadline: datetime | None


class Run(Record):
    id: str
    skill: str
    version: str
    thread: str
    user: str | None
    parent: str | None
    status: Status
    waiting_on: WaitingOn | None
    questions: list[Question]
    output: Any
    error: str | None
    tokens: int
    cost: float
    created_at: datetime
    updated_at: datetime


class Event(Record):
    id: int
    """Its place in the run's log, from 1. Pass it as `after` to read on from there."""
    type: str
    at: datetime
    step: str | None
    task: str | None
    """Tells apart the steps that share a name, as in a loop or a fan-out."""
    data: dict[str, Any]


class Thread(Record):
    id: str
    skill: str | None
    """None until its first run."""
    user: str | None
    busy: bool
    created_at: datetime
    updated_at: datetime


class Checkpoint(Record):
    """A thread's state between two steps."""

    id: str
    run: str | None
    values: Any
    next: list[str]
    created_at: datetime


def has_stopped(status: str, waiting_on: str | None) -> bool:
    """Whether the run has ended, or will get no further without a person."""
    return status in ENDED or waiting_on in ("person", "operator")


def moment(milliseconds: float | str | bytes) -> datetime:
    return datetime.fromtimestamp(float(milliseconds) / 1000, UTC)
