"""Undoing one effect: what the journal allows, what a person must say, and the call itself."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from stepwell.core.errors import describe
from stepwell.core.json.plain import fingerprint
from stepwell.core.loops import run_on
from stepwell.graphs.host import Entry, Host, Pause, Undone
from stepwell.graphs.journal import failures, unknown_outcomes
from stepwell.graphs.journal.attempt import CallFrame, current_attempt, running_effect
from stepwell.graphs.journal.kinds.effects import Effect, declared_at
from stepwell.graphs.journal.observing import observed

SCOPE = ":undo"
"""Of the undos' entries and questions. No step's name has a colon."""


@dataclass
class Undo:
    """The undo of one call of an effect. It has an entry of its own in the journal."""

    host: Host
    effect: Entry

    def __post_init__(self) -> None:
        names = report_on(self.effect, "undone")
        self.name, self.effect_name, self.step = names.undo, names.effect, f"undo {names.effect}"

    @property
    def entry(self) -> Entry:
        id = fingerprint(self.effect.id, SCOPE)
        new = Entry(id, SCOPE, self.effect.undo, self.effect.arguments, "ready", 0, within="")
        return self.host.journal.entries(SCOPE).get(id, new)

    async def settle(self) -> Pause | None:
        """Find out whether the effect took place. Gives the question, if nobody has said."""
        if self.effect.state == "done":
            return None
        # Its step got the error, so nobody is asked. But it must not pass for undone.
        if self.effect.has_only_raised:
            await self._close("raised")
            return None
        answers, question = self.host.journal.answers, self._about_effect()
        # The step may have asked already, and been stopped before it could use the answer.
        earlier = answers.get(unknown_outcomes.question_id(self.host, self.effect))
        answer = earlier if earlier and earlier.value["action"] != "fail" else None
        if not (answer := answer or answers.get(question.id)):
            return question
        if answer.value["action"] == "done":
            result = self.host.checkpointer.serde.dumps_typed(answer.value.get("result"))
            self.effect = replace(self.effect, state="done", result=result, is_vouched_for=True)
            await self._write(self.effect)
        else:
            await self._close("not_made" if answer.value["action"] == "retry" else "left")
        return None

    async def decide(self) -> Pause | None:
        """Settle an earlier try at the undo. Gives the question, if only a person can."""
        entry = self.entry
        if entry.state == "ready" or (entry.state == "started" and entry.is_repeatable):
            return None
        question = self._about_undo()
        if not (answer := self.host.journal.answers.get(question.id)):
            return question
        if answer.value["action"] != "retry":
            await self._close("undone" if answer.value["action"] == "done" else "left")
        return None

    async def make(self) -> None:
        """Call the undo, inside a step. The journal gets its intent, and then how it ended."""
        attempt = current_attempt(f"The undo {self.name}")
        call, started = CallFrame(attempt), replace(self.entry, calls=self.entry.calls + 1)
        call.key, call.kind, call.is_acting = started.id, "effect", True

        def trace(state: str, **details: str) -> None:
            about = {"name": self.name, "key": started.id, "arguments": started.arguments}
            attempt.trace("effect", **about, state=state, **details)

        async def fail(error: BaseException) -> None:
            cause = failures.as_cause(describe(error))
            await self._write(replace(started, state="failed", cause=cause))
            trace("failed", error=describe(error))

        try:
            spec = await asyncio.to_thread(declared_at, self.effect.undo, self.host.run.version)
            result = self._result(spec)
            body = self.host.stand_ins.get(spec.name, spec.function)
        except Exception as error:  # noqa: BLE001 - a person is asked
            return await fail(error)
        attempt.progress.in_flight[call] = None
        token = running_effect.set(call.key)
        try:
            await self._write(
                replace(started, state="started", cause="", is_repeatable=spec.idempotent)
            )
            trace("started")
            try:
                with observed(f"effect {self.name}"):
                    await _call(body, result)
            except (asyncio.CancelledError, GeneratorExit):
                raise
            except BaseException as error:  # noqa: BLE001 - a person is asked
                await fail(error)
            else:
                await self._close("undone", replace(started, state="done"))
                trace("done")
        finally:
            running_effect.reset(token)
            del attempt.progress.in_flight[call]

    async def time_out(self) -> None:
        if self.effect.undo:
            entry, cause = self.entry, "it ran past step_timeout"
            await self._write(replace(entry, state="failed", calls=entry.calls + 1, cause=cause))

    def _result(self, undo: Effect) -> Any:
        stored = self.effect.result
        result = self.host.checkpointer.serde.loads_typed(stored) if stored else None
        if not self.effect.is_vouched_for or result is None:
            return result
        first = next(iter(inspect.signature(undo.function).parameters))
        return TypeAdapter(get_type_hints(undo.function).get(first, Any)).validate_python(result)

    async def _write(self, entry: Entry) -> None:
        await asyncio.shield(run_on(self.host.loop, self.host.journal.write(entry)))

    async def _close(self, state: Any, *entries: Entry) -> None:
        report = report_on(self.effect, state)
        self.effect = replace(self.effect, undo="", is_undone=state == "undone")
        writing = self.host.journal.write(*entries, self.effect, undone=report)
        await asyncio.shield(run_on(self.host.loop, writing))

    def _about_effect(self) -> Pause:
        effect, name = self.effect, self.effect_name
        message = (
            f"The run is being undone. {name} was called, and "
            f"{effect.cause or 'no result was recorded'}. Find out whether it took place. If it "
            f'did, answer {{"action": "done", "result": ...}}, and {self.name} gets that result. '
            'If not, answer {"action": "retry"}: the call will not be made. {"action": "fail"} '
            "leaves it as it is."
        )
        return self._question(effect, name, message, undoing="effect")

    def _about_undo(self) -> Pause:
        entry = self.entry
        message = (
            f"{self.name} was called to undo {self.effect_name}, and "
            f"{entry.cause or 'no result was recorded'}. Find out what happened, then answer "
            '{"action": "retry"} to call it again, {"action": "done"} if the effect is undone, or '
            '{"action": "fail"} to leave the effect and undo the rest.'
        )
        return self._question(entry, self.name, message, undoing="undo")

    def _question(self, about: Entry, name: str, message: str, *, undoing: str) -> Pause:
        value = {"effect": name, "arguments": about.arguments, "key": about.key, "undoing": undoing}
        value |= {"cause": about.cause} if about.cause else {}
        id, schema = fingerprint(about.id, about.calls, SCOPE), unknown_outcomes.answer_schema()
        return Pause(id, "unknown_outcome", id, self.step, value | {"message": message}, schema)


def report_on(effect: Entry, state: Any) -> Undone:
    undo = effect.undo.rpartition(":")[2].rpartition(".")[2]
    return Undone(effect.function.rpartition(".")[2], undo, state, effect.arguments)


async def _call(function: Callable[[Any], Any], argument: Any) -> None:
    is_async = inspect.iscoroutinefunction(function)
    result = function(argument) if is_async else await asyncio.to_thread(function, argument)
    if inspect.isawaitable(result):
        await result
