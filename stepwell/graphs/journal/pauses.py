"""Waiting without a worker: for a person, for a time, or for another skill.

Each raises `GraphInterrupt` under an id made from the call itself, and finds its answer in the
journal when the step runs again. LangGraph's `interrupt()` matches answers by position instead.
"""

import itertools
import json
import uuid
from dataclasses import replace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from stepwell.config import limits
from stepwell.core.durations import Duration, seconds
from stepwell.core.loops import run_on
from stepwell.core.plain import fingerprint, strictly_plain
from stepwell.core.schemas import check_schema
from stepwell.graphs.attempt import Attempt, current_attempt
from stepwell.graphs.host import Entry, Pause
from stepwell.graphs.journal import doubts
from stepwell.graphs.journal.effect_calls import running_effect

_NO_DEFAULT: Any = object()


def ask(
    question: Any,
    *,
    schema: Any = None,
    timeout: Duration | None = None,
    default: Any = _NO_DEFAULT,
) -> Any:
    """Put a question to a person, and return the answer. The step runs again from its start.

    `schema` is a type or a JSON Schema that the answer must fit. After `timeout` the answer is
    `default`; without one, the step gets a `TimeoutError`.
    """
    attempt = _pausing("ask()")
    value = strictly_plain(question, "The question", limits.EVENT_BYTES)
    adapter, json_schema = _answer_form(attempt, schema)
    limit = None if timeout is None else seconds(timeout, "ask(timeout=)")
    key = attempt.claim("ask", value, json_schema)
    ids = itertools.pairwise(fingerprint(key, number) for number in itertools.count())
    while True:
        question_id, next_id = next(ids)
        answer = attempt.host.journal.answers.get(question_id)
        if answer is None:
            step = attempt.step.name
            attempt.pause(Pause(question_id, "ask", attempt.scope, step, value, json_schema, limit))
        if answer.source == "deadline":
            if default is not _NO_DEFAULT:
                return default
            if answer.retries < attempt.host.retries:
                continue  # An operator's retry asks again.
            raise TimeoutError(f"Nobody answered {value!r:.200} in time. Give ask() a default.")
        try:
            return adapter.validate_json(json.dumps(answer.value)) if adapter else answer.value
        except ValidationError as error:
            # A model's own validators can refuse what its JSON Schema allows. Ask again.
            attempt.emit("answer_refused", question=question_id, next=next_id, error=_faults(error))


def _faults(error: ValidationError) -> str:
    """For the person who answered, so without the model's name and Pydantic's links."""
    places = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{place}: {fault}" if place else fault for place, fault in places)


def pause_for(duration: Duration) -> None:
    """Go on after `duration`, counted from when the step first got here."""
    attempt = _pausing("pause_for()")
    length = seconds(duration, "pause_for()")
    key = attempt.claim("timer")
    if key not in attempt.host.journal.answers:
        attempt.pause(Pause(key, "timer", attempt.scope, attempt.step.name, seconds=length))


async def call_skill(name: str, input: Any) -> Any:
    """Run another skill for the same user, and return its output."""
    attempt = _pausing("call_skill()")
    data = strictly_plain(input, f"The input for skill {name!r}", limits.INPUT_BYTES)
    key = attempt.claim("child", name, data)
    entry = None
    if key not in attempt.host.journal.entries(attempt.scope):
        entry = Entry(key, attempt.scope, f"skill {name!r}", doubts.shown(data), "done", calls=1)
        earlier, verdict = await _earlier_call(attempt, entry)
        if "result" in verdict:
            return verdict["result"]
        if earlier:
            key, entry = earlier.id, None
    child = str(uuid.uuid5(uuid.NAMESPACE_OID, key))
    # When an operator retries this run, a child that failed is retried with it.
    keys = [f"{child}-{retry}" for retry in range(attempt.host.retries + 1)]
    answers = [attempt.host.journal.answers.get(key) for key in keys]
    for answer in answers:
        if answer and answer.source == "succeeded":
            return answer.value
    if failure := answers[-1]:
        cause = f" {failure.value}" if failure.value else ""
        verb = "failed" if failure.source == "failed" else "was cancelled"
        raise attempt.error(f"the run {child} of skill {name!r} {verb}.{cause}")
    call = {"run": child, "skill": name, "input": data}
    step = attempt.step.name
    return attempt.pause(Pause(keys[-1], "child", attempt.scope, step, call, entry=entry))


async def _earlier_call(attempt: Attempt, call: Entry) -> tuple[Entry | None, dict[str, Any]]:
    """The call that stands for this one, if a replay brought other input and a person says so."""
    earlier = await doubts.unclaimed(attempt, call.function)
    if earlier is None:
        return None, {}
    question = doubts.unknown_outcome(attempt, call.function, earlier, call)
    answer = attempt.host.journal.answers.get(question.id) or attempt.pause(question)
    if answer.value["action"] == "fail":
        raise doubts.marked_failed(attempt, f"the call of {call.function}")
    if answer.value["action"] == "done":
        return earlier, answer.value
    await run_on(attempt.host.loop, attempt.host.journal.write(replace(earlier, replaced=True)))
    return None, {}


def _pausing(function: str) -> Attempt:
    attempt = current_attempt(function)
    if running_effect.get():
        raise attempt.error(f"{function} was called inside an effect. Call it from the step.")
    attempt.insist_on_pause()
    return attempt


def _answer_form(
    attempt: Attempt, schema: Any
) -> tuple[TypeAdapter[Any] | None, dict[str, Any] | None]:
    if schema is None:
        return None, None
    if isinstance(schema, dict):
        check_schema(schema, "ask(schema=)")
        return None, schema
    try:
        adapter = TypeAdapter(schema)
        return adapter, adapter.json_schema()
    except PydanticUserError as error:
        raise attempt.error(
            f"ask(schema=) cannot describe {schema!r}: {error.message.splitlines()[0]} "
            "Give a type such as bool or a pydantic model, or a JSON Schema."
        ) from None
