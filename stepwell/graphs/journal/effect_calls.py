"""One call of an effect: what the journal says of it, and what is written there."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

from stepwell.config import limits
from stepwell.core.errors import InvalidInputError, StepwellError, describe
from stepwell.core.plain import plain, strictly_plain
from stepwell.graphs.attempt import current_attempt
from stepwell.graphs.host import Entry, Pause
from stepwell.graphs.journal import doubts, failures
from stepwell.graphs.observing import observed

if TYPE_CHECKING:
    from stepwell.graphs.journal.effects import Effect

running_effect: ContextVar[str | None] = ContextVar("effect", default=None)


class EffectCall:
    """Its coroutines run on the journal's loop."""

    def __init__(self, spec: "Effect", args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._attempt = attempt = current_attempt(f"The effect {spec.name}")
        if running_effect.get():
            raise attempt.error(
                f"the effect {spec.name} was called inside another. Call each from the step."
            )
        attempt.insist_on_pause()
        arguments = _data_arguments(spec.function, args, kwargs)
        self.loop = attempt.host.loop
        self._spec = spec
        self._journal = attempt.host.journal
        self._serializer = attempt.host.checkpointer.serde
        key = attempt.claim("effect", spec.identity, arguments)
        shown = doubts.shown(arguments)
        self._entry = Entry(key, attempt.scope, spec.identity, shown, "started", calls=1)

    @contextmanager
    def in_flight(self) -> Iterator["EffectCall"]:
        calls = self._attempt.progress.in_flight
        calls[self] = (self._entry.id, self._attempt)
        try:
            yield self
        except GraphBubbleUp:
            raise
        except BaseException:
            self._attempt.release(self._entry.id)  # Trying again is the same call, not a second.
            raise
        finally:
            del calls[self]

    async def begin(self) -> Entry | Pause | Exception | None:
        """What to go by in place of calling. With nothing, the intent to call is journaled."""
        await self._earlier_attempt_returned()
        own = self._stored(self._entry.id)
        if own and own.state == "failed" and own.retries < self._attempt.host.retries:
            own = replace(own, failures=())  # An operator's retry calls again.
        if own and (failure := self._next_failure(own)):
            return failures.restore(failure, self._attempt.host)
        if own and own.state == "done":
            return own
        doubtful = own if own else await doubts.unclaimed(self._attempt, self._spec.identity)
        changes = []
        if doubtful and (doubtful is not own or self._is_unknown(own)):
            question = self._question(doubtful)
            if (answer := self._journal.answers.get(question.id)) is None:
                return question
            if answer.value["action"] != "retry":
                return await self._accept(answer.value, doubtful)
            changes = [] if own else [replace(doubtful, replaced=True)]
        current_attempt(f"The effect {self._spec.name}")  # The step may have ended meanwhile.
        if own:
            self._entry = replace(self._entry, calls=own.calls + 1, failures=own.failures)
        await self._journal.write(*changes, self._entry)
        self._trace("started")
        return None

    def replay(self, recorded: Entry | Pause | Exception) -> Any:
        if isinstance(recorded, Pause):
            self._attempt.pause(recorded)
        if isinstance(recorded, Exception):
            self._trace("replayed", error=describe(recorded))
            raise recorded
        self._trace("replayed")
        return self._serializer.loads_typed(recorded.result) if recorded.result else None

    @contextmanager
    def running(self) -> Iterator[Callable[..., Any]]:
        token = running_effect.set(self._entry.id)
        try:
            with observed(f"effect {self._spec.name}"):
                yield self._attempt.host.stand_ins.get(self._spec.name, self._spec.function)
        except GraphBubbleUp:
            raise self._attempt.error(
                f"the effect {self._spec.name} paused. Ask in the step, then call the effect."
            ) from None
        except asyncio.CancelledError:
            self._trace("unknown")
            if not self._spec.idempotent:
                self._attempt.progress.cut_off[self._entry.id] = self._question(self._entry)
            raise
        finally:
            running_effect.reset(token)

    def refuse_coroutine(self, result: Any) -> Any:
        """A sync decorator hides an async function, whose body has then not begun."""
        if inspect.iscoroutine(result):
            result.close()
            raise self._attempt.error(
                f"the effect {self._spec.name} returned a coroutine, which was not run. "
                "Put @effect on an async def that awaits it."
            )
        return result

    async def finish(self, result: Any) -> None:
        try:
            stored = self._serializer.dumps_typed(result)
        except StepwellError as error:
            raise self._attempt.error(
                f"the effect {self._spec.name} ran, but its result cannot be recorded. {error}"
            ) from error
        # Failures that ended earlier attempts are no part of this one's path.
        met = self._attempt.failures_met[self._entry.id]
        caught = self._entry.failures[-met:] if met else ()
        await self._journal.write(
            replace(self._entry, state="done", result=stored, failures=caught)
        )
        self._trace("done", **self._if_recorded(result=result))

    async def fail(self, error: Exception) -> Pause | None:
        """Journal a failure. A timeout is none, since the other side may still have acted."""
        self._attempt.host.tally.met(self._attempt.tallied_as, error)
        if not failures.is_timeout(error):
            host = self._attempt.host
            recorded = (*self._entry.failures, failures.record(error, host))
            self._count_failure()
            await self._journal.write(
                replace(self._entry, state="failed", failures=recorded, retries=host.retries)
            )
            raised = self._if_recorded(raised=[unversioned(type(error)), *error.args])
            self._trace("failed", error=describe(error), **raised)
            return None
        self._trace("unknown", error=describe(error))
        return None if self._spec.idempotent else self._question(self._entry)

    def raise_if(self, question: Pause | None) -> None:
        if question:
            self._attempt.pause(question)

    async def _accept(self, answer: dict[str, Any], doubtful: Entry) -> Entry:
        if answer["action"] == "fail":
            raise doubts.marked_failed(self._attempt, f"the effect {self._spec.name}")
        result = self._serializer.dumps_typed(answer["result"]) if "result" in answer else None
        settled = replace(doubtful, state="done", result=result or doubtful.result)
        await self._journal.write(settled)
        return settled

    async def _earlier_attempt_returned(self) -> None:
        """A sync step that timed out runs on in its thread, and may still record this call."""
        calls = self._attempt.progress.in_flight
        key = self._entry.id
        while next((c for c, (k, _) in calls.copy().items() if k == key), self) is not self:
            await asyncio.sleep(0.01)

    def _next_failure(self, entry: Entry) -> str | None:
        """Each delivery meets the recorded failures in turn, so only a further try is a call."""
        counter = self._attempt if entry.state == "done" else self._attempt.progress
        met = counter.failures_met[entry.id]
        if met >= len(entry.failures):
            return None
        self._count_failure()
        return entry.failures[met]

    def _count_failure(self) -> None:
        self._attempt.failures_met[self._entry.id] += 1
        self._attempt.progress.failures_met[self._entry.id] += 1

    def _stored(self, key: str) -> Entry | None:
        return self._journal.entries(self._attempt.scope).get(key)

    def _is_unknown(self, entry: Entry) -> bool:
        return entry.state == "started" and not self._spec.idempotent

    def _question(self, about: Entry) -> Pause:
        return doubts.unknown_outcome(self._attempt, self._spec.name, about, self._entry)

    def _if_recorded(self, **outcome: Any) -> Any:
        """Only on request: a result may be a secret, and the run's user can read its trace."""
        with suppress(InvalidInputError):  # It is too large for an event, or is no JSON.
            if self._attempt.host.manifest.record_effects:
                return strictly_plain(outcome, "It", limits.EVENT_BYTES)
        return {}

    def _trace(self, state: str, **details: Any) -> None:
        self._attempt.trace(
            "effect",
            name=self._spec.name,
            key=self._entry.id,
            arguments=self._entry.arguments,
            state=state,
            **details,
        )


def _data_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """By name, and without what LangGraph hands a node or tool, which differs on every replay."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs).arguments
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            bound.update(bound.pop(name, {}))
    return {name: plain(value) for name, value in bound.items() if not _is_injected(value)}


def _is_injected(value: object) -> bool:
    if isinstance(value, dict):
        return "configurable" in value and "callbacks" in value
    return isinstance(value, Runtime | ToolRuntime)


def unversioned(defined: Any) -> str:
    """Without the version's package, so that a run that moves to another keeps its journal."""
    module = re.sub(r"^_stepwell_\w+\.", "", defined.__module__ or "")
    return f"{module}.{defined.__qualname__}"
