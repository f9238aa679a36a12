"""Leaving a run to wait: its questions are stored, its timers set and its children submitted."""

import asyncio
import json
import math
from typing import Any

from stepwell.config import limits
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.db.database import Argument
from stepwell.graphs.host import Pause
from stepwell.runtime.runs.submission import Submission
from stepwell.runtime.worker.delivery.lease import Lease

_CHILDREN_AT_ONCE = 16


async def park(lease: Lease, pauses: list[Pause], groups: list[str]) -> None:
    calls = [pause for pause in pauses if pause.kind == "child"]
    for at in range(0, len(calls), _CHILDREN_AT_ONCE):
        some = calls[at : at + _CHILDREN_AT_ONCE]
        await asyncio.gather(*(_call_child(lease, pause, groups) for pause in some))
    await lease.write("park", *(part for pause in pauses for part in _arguments(lease, pause)))


def _arguments(lease: Lease, pause: Pause) -> tuple[Argument, ...]:
    wait = "" if pause.seconds is None else math.ceil(pause.seconds * 1000)
    question = {"step": pause.step, "value": pause.value, "answer_schema": pause.schema}
    packed = b"" if pause.kind in ("timer", "child") else lease.tenant.payloads.pack(question)
    return pause.id, pause.kind, pause.scope, wait, packed


async def _call_child(lease: Lease, pause: Pause, groups: list[str]) -> None:
    pack = lease.tenant.payloads.pack
    try:
        fields, request = await _child(lease, pause.value, groups)
    except (ConflictError, InvalidInputError, NotFoundError) as refusal:
        await lease.write("call_child", pause.id, "", pack(str(refusal)))
    else:
        await lease.write("call_child", pause.id, json.dumps(fields), pack(request))


async def _child(
    lease: Lease, call: dict[str, Any], groups: list[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    family = {"parent": lease.run, "depth": str(int(lease.fields.get("depth", 0)) + 1)}
    # After a crash or a retry the child is there already, whatever became of its skill since.
    exists = lease.tenant.backend.database.execute(
        "EXISTS", lease.tenant.keys.key("run", call["run"])
    )
    if await exists:
        return {"id": call["run"]}, {}
    if int(family["depth"]) > limits.CHILD_DEPTH:
        raise InvalidInputError(
            f"Runs may call one another {limits.CHILD_DEPTH} deep.",
            "Look for a skill that calls itself without end.",
        )
    child = Submission.of(call["skill"], call["input"], user=lease.user, groups=groups)
    return child.fields(call["run"], await child.resolve(lease.tenant)) | family, child.request
