"""When only a person can tell whether a call of an effect or a child would be a repeat."""

import asyncio
import time
from typing import Any

from stepwell.core.plain import fingerprint, json_size
from stepwell.graphs.attempt import Attempt
from stepwell.graphs.host import Entry, Pause

_SIBLING_GRACE_SECONDS = 2
_SHOWN_BYTES = 4000
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"action": {"enum": ["retry", "done", "fail"]}, "result": {}},
    "required": ["action"],
    "additionalProperties": False,
}
_CHOICES = (
    'Find out what happened, then answer {"action": "retry"} to make the call, '
    '{"action": "done", "result": ...} to go on without it, or {"action": "fail"} to fail the step.'
)


def shown(arguments: Any) -> Any:
    return arguments if json_size(arguments) <= _SHOWN_BYTES else str(arguments)[:_SHOWN_BYTES]


async def unclaimed(attempt: Attempt, function: str) -> Entry | None:
    """An earlier attempt's call of `function`, which a new one may repeat in other words."""
    journal = attempt.host.journal
    deadline = time.monotonic() + _SIBLING_GRACE_SECONDS
    while suspects := [
        entry
        for entry in map(journal.entries(attempt.scope).__getitem__, attempt.unseen_calls())
        if entry.function == function and entry.state != "failed" and not entry.replaced
    ]:
        # Under `gather`, the branch that made that call may only be slower than this one.
        if _question_id(attempt, suspects[0]) in journal.answers or time.monotonic() > deadline:
            attempt.earlier_calls.pop(suspects[0].id, None)
            return suspects[0]
        await asyncio.sleep(0.02)
    return None


def unknown_outcome(attempt: Attempt, name: str, about: Entry, call: Entry) -> Pause:
    """The question about an earlier call, which `call` would repeat."""
    value = {"effect": name, "arguments": about.arguments, "key": about.id}
    if about.id == call.id:
        cause = "was called, and no result was recorded. It may or may not have taken place."
    else:
        cause = "was called before, and the replayed step now calls it with other arguments."
        value["new_arguments"] = call.arguments
    value["message"] = f"{name} {cause} {_CHOICES}"
    id, step = _question_id(attempt, about), attempt.step.name
    return Pause(id, "unknown_outcome", about.scope, step, value, _ANSWER_SCHEMA)


def marked_failed(attempt: Attempt, what: str) -> Exception:
    return attempt.error(f"{what} was marked as failed. `stepwell runs retry` asks about it again.")


def _question_id(attempt: Attempt, about: Entry) -> str:
    """An answer covers one call, and an operator's retry asks afresh."""
    return fingerprint(about.id, about.calls, attempt.host.retries)
