"""Where a step's calls go into the run's recording, or are answered from another run's.

The journal cannot serve as that recording: its keys hold for one run only, a retry clears its
entries, it has no lookups, and it is deleted when the run succeeds.
"""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from stepwell.core.errors import StepwellError
from stepwell.core.json.plain import fingerprint
from stepwell.graphs.host import Host, Pause
from stepwell.graphs.journal import failures
from stepwell.graphs.journal.attempt import Attempt, active, enclosing_call, running_effect
from stepwell.graphs.journal.likeness import likeness
from stepwell.graphs.recorded import Likeness, Outcome, Recorded

T = TypeVar("T")

STOP = "stop"
"""The id of the pause in which a step ends, once the recording has no answer for it."""

_KEY_CHARACTERS = 10


def is_on(host: Host) -> bool:
    return bool(host.recorder or host.playback)


def short_key(key: str) -> str:
    return key and fingerprint(key)[:_KEY_CHARACTERS]


def begin(
    attempt: Attempt, kind: Any, name: str, parts: Mapping[str, Likeness], **more: Any
) -> Recorded:
    """A call as it is about to be made."""
    *_, top = attempt.lineage()
    outer = enclosing_call.get()
    return Recorded(
        kind,
        name,
        step=attempt.step.name,
        parts=parts,
        at=time.time_ns() // 1000,
        round=top.task.round,
        within=short_key(outer.key) if outer else "",
        **more,
    )


def add(attempt: Attempt, call: Recorded, outcome: Outcome | None = None) -> None:
    """It is stored with the step's end, whose update mostly holds the same results."""
    if attempt.host.recorder:
        attempt.unrecorded.append(replace(call, outcome=outcome))
        if not attempt.is_open:
            flush(attempt)


def flush(attempt: Attempt, update: Any = None) -> None:
    calls, attempt.unrecorded = attempt.unrecorded, []
    if calls and attempt.host.recorder:
        attempt.host.recorder.add(calls, update)


def played(
    attempt: Attempt, call: Recorded, arguments: Any = None, *, may_run: bool = False
) -> Outcome:
    """How the call ended in the recorded run. Without that, the step pauses for good."""
    assert attempt.host.playback
    if outcome := attempt.host.playback.answer(call, arguments, may_run=may_run):
        return outcome
    return attempt.pause(Pause(STOP, "interrupt", attempt.scope, attempt.step.name))


def failure(error: BaseException, host: Host) -> Outcome | None:
    return Outcome(failure=failures.record(error, host)) if isinstance(error, Exception) else None


def result(value: Any, host: Host) -> Outcome:
    try:
        return Outcome(host.checkpointer.serde.dumps_typed(value))
    except StepwellError:
        return Outcome(is_missing=True)


def note(host: Host, name: str, value: Any) -> Recorded:
    return Recorded("note", name, outcome=result(value, host))


def note_once(attempt: Attempt, name: str, value: Any) -> None:
    if attempt.host.recorder and _is_news(attempt, name, value):
        attempt.unrecorded.append(note(attempt.host, name, value))


def of_pause(attempt: Attempt, pause: Pause) -> Recorded:
    """A wait that is no whole number of seconds is what was left until some date."""
    seconds = pause.seconds if pause.seconds and pause.seconds % 1 == 0 else None
    value = {**pause.value, "run": None} if pause.kind == "child" else pause.value
    parts = {
        "value": likeness(attempt.viewpoint, value),
        "approvers": likeness(attempt.viewpoint, list(pause.approvers), room=0),
        "wait": likeness(attempt.viewpoint, seconds and float(seconds), room=0),
    }
    return replace(begin(attempt, "pause", pause.kind, parts, key=pause.id), within="")


def note_pauses(attempt: Attempt) -> None:
    """For a step that has paused. A pause counts once, for the innermost step that it stopped."""
    seen, earlier = attempt.progress.recorded_pauses, attempt.host.parked.open
    for pause in list(attempt.pauses.values()) if is_on(attempt.host) else ():
        if pause.id not in seen and pause.id not in earlier:
            seen[pause.id] = of_pause(attempt, pause)
            add(attempt, seen[pause.id])


async def looked_up(
    name: str, arguments: Any, fetch: Callable[[], Awaitable[T]], *, is_steady: bool = False
) -> T:
    """Reach a service. One that `is_steady` is asked in each step, and recorded when it changes."""
    with _lookup(name, arguments, is_steady) as found:
        found += [] if found else [await fetch()]
    return found[0]  # type: ignore[no-any-return]


def looked_up_blocking(name: str, arguments: Any, fetch: Callable[[], T]) -> T:
    with _lookup(name, arguments, is_steady=False) as found:
        found += [] if found else [fetch()]
    return found[0]  # type: ignore[no-any-return]


@contextmanager
def _lookup(name: str, arguments: Any, is_steady: bool) -> Iterator[list[Any]]:
    """A list with the recorded result, or an empty one to put the real result in."""
    found: list[Any] = []
    attempt = active.get()
    if attempt is None or not is_on(attempt.host) or running_effect.get():
        yield found
        return
    host = attempt.host
    call = begin(attempt, "lookup", name, {"arguments": likeness(attempt.viewpoint, arguments)})
    if host.playback:
        if (outcome := played(attempt, call, arguments)).result is None:
            raise failures.restore(outcome.failure, host)
        yield [host.checkpointer.serde.loads_typed(outcome.result)]
        return
    try:
        yield found
    except BaseException as error:
        add(attempt, call, failure(error, host))
        raise
    if not is_steady or _is_news(attempt, fingerprint(name, arguments, call.within), found):
        add(attempt, call, result(found[0], host))


def _is_news(attempt: Attempt, topic: str, value: Any) -> bool:
    known = attempt.progress.recorded_values
    is_news, known[topic] = known.get(topic) != value, value
    return bool(is_news)
