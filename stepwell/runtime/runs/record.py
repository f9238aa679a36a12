"""A run as Redis holds it."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, Json

from stepwell.db.scripts import Name
from stepwell.runtime.records import Status


class RunRecord(BaseModel):
    """A run's hash, with the fields that Python reads. Times are in milliseconds."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    id: str
    format: int
    order: int
    """Its place among the tenant's runs."""
    status: Status
    skill: Name
    version: str
    queue: str
    thread: Name
    user: Name | None = None
    assistant: Name | None = None
    parent: str | None = None
    depth: int = 0
    api_key: str | None = None
    fingerprint: str | None = None
    """The digest of its request, if that had an idempotency key."""
    traceparent: str | None = None
    upload: str | None = None
    """The namespace of the files that it was submitted with, until its thread has them."""
    created: int
    updated: int
    woken: int | None = None
    taken: int = 0
    epoch: int
    ticket: int
    """How often it has been ready for a worker."""
    crashes: int
    """How many workers it has lost since it last finished a step."""
    retries: int
    resumed: int | None = None
    """The number of the last segment that came with options of its own."""
    seconds: float
    tokens: int = 0
    cost: float = 0
    drift_sample: str | None = Field(None, alias="tally")
    temporary: bool = False
    rolled_back: bool = False


class Snapshot(NamedTuple):
    """A run at one moment, from `snapshot` in `runtime/lua/run.lua`."""

    record: Json[RunRecord]
    waiting_on: str | None
    output: bytes | None
    error: bytes | None
    questions: list[bytes]
