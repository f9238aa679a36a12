"""Leaving a run to wait: its questions are stored, its timers set and its children submitted."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from stepwell.config import limits
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.json.plain import to_json
from stepwell.core.signals import Address
from stepwell.db.keys import encode
from stepwell.db.scripts import Duration, script
from stepwell.graphs.host import Pause, Wait
from stepwell.runtime.backend import Tenant
from stepwell.runtime.fence import Fence
from stepwell.runtime.payloads import join_record
from stepwell.runtime.runs.submission import Submission
from stepwell.runtime.worker.delivery.lease import Lease
from stepwell.skills.reading.names import canonical

_CHILDREN_AT_ONCE = 16


async def park(
    lease: Lease, pauses: list[Pause], waits: Mapping[str, Wait], parent: dict[str, Any]
) -> None:
    """`parent` is the run's request, from which its children take their groups and their user."""
    calls = [pause for pause in pauses if pause.kind == "child"]
    for at in range(0, len(calls), _CHILDREN_AT_ONCE):
        some = calls[at : at + _CHILDREN_AT_ONCE]
        await asyncio.gather(*(_submit_child(lease, pause, parent) for pause in some))
    earlier = lease.pauses.waits
    changes = {id: to_json(it).decode() for id, it in waits.items() if it != earlier.get(id)}
    changes |= dict.fromkeys(earlier.keys() - waits.keys(), "")
    await _park(lease.tenant, lease.fence, changes, [_packed(lease, pause) for pause in pauses])


class _Packed(NamedTuple):
    id: str
    kind: str
    scope: str
    wait: Duration | None
    question: bytes
    audience: str | None
    """Its approvers, as `runtime/lua/approvals.lua` has them."""


@script
async def _park(
    tenant: Tenant, fence: Fence, changed_waits: dict[str, str], pauses: Iterable[_Packed]
) -> None:
    """A wait that is to go is changed to empty text."""


@script
async def _call_child(
    tenant: Tenant, fence: Fence, pause: str, fields: dict[str, str] | None, payload: bytes
) -> None:
    """The payload is the child's request or, without fields, why the call was refused."""


def _packed(lease: Lease, pause: Pause) -> _Packed:
    question = {"step": pause.step, "value": pause.value, "answer_schema": pause.schema}
    question |= {"approvers": pause.approvers} if pause.approvers else {}
    audience = ",".join(map(encode, pause.approvers))
    packed = b"" if pause.kind in ("timer", "child") else lease.tenant.payloads.pack(question)
    if pause.kind == "signal":
        packed = _signal_wait(lease, pause)
    return _Packed(pause.id, pause.kind, pause.scope, pause.seconds, packed, audience)


def _signal_wait(lease: Lease, pause: Pause) -> bytes:
    """What `begin_wait` in `runtime/lua/signals.lua` takes."""
    header = {"address": Address(**pause.value).digest}
    about = pause.value | {"step": pause.step, "value_schema": pause.schema}
    if pause.rejection:
        header["after"], about["error"] = pause.rejection
    return join_record(header, lease.tenant.payloads.pack(about))


async def _submit_child(lease: Lease, pause: Pause, parent: dict[str, Any]) -> None:
    pack = lease.tenant.payloads.pack
    try:
        fields, request = await _child(lease, pause.value, parent)
    except (ConflictError, InvalidInputError, NotFoundError) as refusal:
        await _call_child(lease.tenant, lease.fence, pause.id, None, pack(str(refusal)))
    else:
        await _call_child(lease.tenant, lease.fence, pause.id, fields, pack(request))


async def _child(
    lease: Lease, call: dict[str, Any], parent: dict[str, Any]
) -> tuple[dict[str, str], dict[str, Any]]:
    family = {"parent": lease.run, "depth": str(lease.record.depth + 1)}
    # After a crash or a retry the child is there already, whatever became of its skill since.
    if await lease.tenant.has("run", call["run"]):
        return {"id": call["run"]}, {}
    if int(family["depth"]) > limits.CHILD_DEPTH:
        raise InvalidInputError(
            f"Runs may call one another {limits.CHILD_DEPTH} deep.",
            "Look for a skill that calls itself without end.",
        )
    child = Submission.of(
        call["skill"], call["input"], user=lease.record.user, groups=parent["groups"]
    )
    request = child.request | {key: parent[key] for key in parent.keys() & {"auth_user"}}
    # Each turn of a conversation that is handed on is a new child, and all must be on one side.
    is_handed_on = _has_messages(parent.get("input")) and _has_messages(call["input"])
    thread = lease.thread if is_handed_on else call["run"]
    is_own = not is_handed_on or canonical(child.skill) == lease.record.skill
    placement = await child.place(lease.tenant, thread, is_own=is_own)
    if placement.side and is_handed_on:
        family["side_thread"] = encode(thread)
    return child.fields(call["run"], placement) | family, request


def _has_messages(input: object) -> bool:
    return isinstance(input, dict) and "messages" in input
