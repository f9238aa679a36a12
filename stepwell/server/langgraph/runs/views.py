"""A segment, and what it came to, in the SDK's shapes."""

import json
from typing import Any, Literal

from stepwell.client.internal.server_app import ServerApp
from stepwell.client.internal.values import Segment, Stop, moment
from stepwell.core.process import budget
from stepwell.server.langgraph.live import as_json
from stepwell.server.langgraph.snapshots import interrupt_of

INTERRUPT = "__interrupt__"

RunField = Literal[
    "run_id",
    "thread_id",
    "assistant_id",
    "created_at",
    "updated_at",
    "status",
    "metadata",
    "kwargs",
    "multitask_strategy",
    "cancel_reason",
]

_ARGUMENTS = ("input", "command", "config", "context", "interrupt_before", "interrupt_after")


async def as_run(app: ServerApp, segment: Segment) -> dict[str, Any]:
    request = await app.segments.read_request(segment)
    # A Python caller can submit text that the answer could not hold.
    given = {name: request.get(name) for name in _ARGUMENTS}
    arguments = await budget.compute(lambda: json.loads(as_json(given)))
    if "command" in request:
        arguments["input"] = None
    return {
        "run_id": segment.id,
        "thread_id": segment.thread,
        "assistant_id": segment.assistant_id,
        "created_at": moment(segment.began).isoformat(),
        "updated_at": moment(segment.updated).isoformat(),
        "status": segment.status,
        "metadata": request.get("metadata") or {},
        "kwargs": arguments | {"stream_mode": request.get("stream", {}).get("modes", [])},
        "multitask_strategy": request.get("if_busy", "enqueue"),
        "cancel_reason": None,
    }


def interrupts_of(stop: Stop) -> list[dict[str, Any]]:
    return [interrupt_of(question) for question in stop.questions if question.kind != "breakpoint"]


def with_interrupts(values: Any, stop: Stop) -> Any:
    if interrupts := interrupts_of(stop):
        return (values if isinstance(values, dict) else {}) | {INTERRUPT: interrupts}
    return values


def as_error(message: str, kind: str = "RunFailed") -> dict[str, str]:
    return {"error": kind, "message": message}
