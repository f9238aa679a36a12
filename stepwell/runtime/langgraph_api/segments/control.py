"""What a client of LangGraph's API does to a segment: begin the next, cancel it, or delete it."""

import asyncio
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from stepwell.config import limits
from stepwell.core.errors import ConflictError, InvalidInputError
from stepwell.core.json.plain import strictly_plain
from stepwell.core.json.schemas import misfit
from stepwell.core.process import budget
from stepwell.runtime.arguments import optional_name
from stepwell.runtime.backend import Tenant
from stepwell.runtime.checkpoints.saver import RedisCheckpointer
from stepwell.runtime.langgraph_api import thread_records
from stepwell.runtime.langgraph_api.segments import segments
from stepwell.runtime.langgraph_api.segments.segments import Segment
from stepwell.runtime.records import Question
from stepwell.runtime.runs.state_views import no_such_checkpoint
from stepwell.runtime.runs.submission import Submission
from stepwell.runtime.serialization.serializer import StateSerializer

CancelAction = Literal["interrupt", "rollback", "abandon"]
"""The last is for a reader who has left, and spares a run that has stopped for an answer."""


def segment_id(thread: str, idempotency_key: str | None) -> str:
    """The same for the same key, so that a resume which is sent again finds itself."""
    if idempotency_key is None:
        return str(uuid.uuid4())
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([thread, idempotency_key])))


async def is_key_of_a_run(tenant: Tenant, idempotency_key: str) -> bool:
    key = tenant.keys.key("idempotency", idempotency_key)
    return bool(await tenant.backend.database.execute("EXISTS", key))


async def checkpoint_id(tenant: Tenant, thread: str, named: str | None) -> str | None:
    """The one named, which must exist, or else the thread's latest."""
    found = await _checkpointer(tenant).find_id(thread, optional_name(named, "checkpoint id"))
    if named and not found:
        raise no_such_checkpoint(thread, named)
    return found


async def resume(
    tenant: Tenant,
    stopped: Segment,
    submission: Submission,
    answers: list[tuple[Question, Any]],
    *,
    new_id: str,
    fingerprint: str,
    by: str,
    delay: float,
) -> Segment | None:
    """Take all the answers or none. A failed run is retried, unless an edit has left it behind."""
    pack = tenant.payloads.pack
    given: list[str | bytes] = []
    for question, value in answers:
        answer = await budget.compute(_fit, question, value)
        given += question.run, question.id, pack({"value": answer, "by": by})
    options: Mapping[str, Any] = {"command": {}} | submission.request
    outcome, _ = await tenant.call(
        "resume",
        *(stopped.run, stopped.number, new_id, fingerprint, pack(options), round(delay * 1000)),
        pack(submission.webhook) if submission.webhook else "",
        *given,
    )
    if outcome == "abandoned":
        return None
    if outcome == "being_edited":
        raise ConflictError(
            f"The state of thread {stopped.thread!r} is being changed.", "Try again."
        )
    if outcome != "ok":
        raise ConflictError(
            f"Thread {stopped.thread!r} has moved on: someone else answered, or a deadline passed.",
            "Read its state again.",
        )
    return await segments.read(tenant, stopped.thread, new_id)


def check_cancel(segment: Segment, action: CancelAction) -> None:
    if action == "rollback" and segment.number and segment.is_last:
        raise ConflictError(
            f"Run {segment.id} resumed an earlier one, whose answers cannot be taken back.",
            "Cancel it with the action 'interrupt', and start again from a checkpoint.",
        )


async def cancel(tenant: Tenant, segment: Segment, action: CancelAction) -> bool:
    """False if it was too late."""
    check_cancel(segment, action)
    outcome, _ = await tenant.call("cancel_stretch", segment.run, segment.number, action)
    if outcome == "ok" and action == "rollback":
        # If the worker takes longer, the thread's next run removes the checkpoints.
        with suppress(TimeoutError):
            async with asyncio.timeout(tenant.backend.settings.lease_seconds):
                await until_released(tenant, segment)
            await _remove_checkpoints(tenant, segment)
        await tenant.call("delete_stretch", segment.run, "", thread_records.retention(tenant))
    return outcome == "ok"


async def until_released(tenant: Tenant, segment: Segment) -> None:
    """Until no worker is winding its run down."""
    key = tenant.keys.key("run", segment.run)
    with tenant.backend.notifications.watching(key) as news:
        while await tenant.backend.database.execute("HEXISTS", key, "holder"):
            await news()


async def delete(tenant: Tenant, segment: Segment) -> None:
    """Its thread keeps the state that it led to."""
    if segment.is_active:
        raise ConflictError(f"Run {segment.id} is {segment.status}.", "Cancel it first.")
    lifetime = thread_records.retention(tenant)
    await tenant.call("delete_stretch", segment.run, segment.number, lifetime)


async def discard(tenant: Tenant, segment: Segment) -> None:
    """Delete a temporary run with its thread, now that its client has the result."""
    await tenant.call("cancel_stretch", segment.run, segment.number, "interrupt")
    await tenant.call("delete_stretch", segment.run, "", "")


def _fit(question: Question, value: Any) -> Any:
    answer = strictly_plain(value, "The answer", limits.INPUT_BYTES)
    if fault := misfit(answer, question.answer_schema):
        raise InvalidInputError(
            f"The answer to {question.id} does not fit: {fault}. The question stays open, "
            f"and takes {json.dumps(question.answer_schema):.400}."
        )
    return answer


async def _remove_checkpoints(tenant: Tenant, segment: Segment) -> None:
    await _checkpointer(tenant).delete_runs(segment.thread, [segment.run])
    discards = tenant.keys.key("thread", segment.thread, "discards")
    await tenant.backend.database.execute("SREM", discards, segment.run)


def _checkpointer(tenant: Tenant) -> RedisCheckpointer:
    """For what needs no state decoded, and so none of the skill's classes."""
    serializer = StateSerializer(tenant.backend.cipher)
    return RedisCheckpointer(tenant.backend.database, tenant.keys, serializer)
