"""One call that a step makes: what it is, and the entry of the journal that is its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from stepwell.core.json.plain import json_size, plain
from stepwell.core.loops import running_loop
from stepwell.graphs.host import CallKind, Entry
from stepwell.graphs.journal import recording
from stepwell.graphs.journal.attempt import Attempt, CallFrame, Footprint
from stepwell.graphs.journal.branches import current_branch
from stepwell.graphs.journal.identity import Identity
from stepwell.graphs.journal.reflection import is_injected
from stepwell.graphs.recorded import Likeness, Recorded

_SHOWN_BYTES = 4000

_previous: ContextVar[str] = ContextVar("previous_call", default="")
"""The key of the last call that this branch completed."""


class Call(CallFrame):
    """A call, which takes its key when it is made. Its coroutines run on the journal's loop."""

    def __init__(
        self,
        attempt: Attempt,
        kind: CallKind,
        function: str,
        identity: Identity,
        *,
        name: str = "",
        arguments: Any = None,
        hint: str | None = None,
    ) -> None:
        """`function` is known across processes, and `name` to people.

        Of identical calls, each gets the entry with its own `hint`: by default, the call before it.
        """
        super().__init__(attempt)
        self.kind, self.identity, self.name = kind, identity, name or function
        self.loop, self.journal = attempt.host.loop, attempt.host.journal
        self.branches = [current_branch()]
        self.blocks_its_loop = False
        calls, within = attempt.calls, self.outer.key if self.outer else ""
        hint = _previous.get() if hint is None else hint
        self.stem = calls.stem(within, kind, function, identity.digest)
        self.key: str = calls.take_key(attempt.holder, self.stem, hint, self._fits)
        self.has_twin = calls.has_twin(self.stem, identity.opaque)
        self._new = Entry(
            *(self.key, attempt.scope, function, _shown(arguments), "ready"),
            calls=0,
            kind=kind,
            within=within,
            hint=hint,
            has_twin=self.has_twin,
        )

    @property
    def recorded(self) -> Entry | None:
        return self.attempt.calls.entries.get(self.key)

    @property
    def entry(self) -> Entry:
        """As it is recorded, or as it would begin."""
        return self.recorded or self._new

    @property
    def arguments(self) -> Any:
        return self._new.arguments

    def stand_for(self, earlier: Entry) -> None:
        """Be that call, as a person has decided."""
        if self.attempt.calls.take_key_among(self.attempt.holder, [earlier.id]):
            self.attempt.calls.release(self.key)
            self.key = earlier.id

    def changed(self, **changes: Any) -> Entry:
        """Its entry with these changes, and in the present format."""
        return replace(self.entry, kind=self.kind, within=self._new.within, **changes)

    def for_recording(self, parts: Mapping[str, Likeness], **more: Any) -> Recorded:
        key, after = recording.short_key(self.key), recording.short_key(_previous.get())
        return recording.begin(
            self.attempt, self.kind, self.name, parts, key=key, after=after, **more
        )

    def reach(self, error: Exception | None = None) -> None:
        """Note that the step has come this far, or has got this error from the call."""
        self.attempt.trail.append(Footprint(self.attempt.scope, self.key, self.kind, error))

    def complete(self) -> None:
        _previous.set(self.key)

    def refuse_after_pause(self) -> None:
        if self.recorded is None or self.recorded.state == "ready":
            self.attempt.insist_on_unknown_outcome()
        self.attempt.insist_on_pause()

    def block_here(self) -> None:
        """For a sync caller. On the graphs' loop, no other branch can move while it waits."""
        self.blocks_its_loop = running_loop() is self.attempt.progress.loop

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        self.attempt.progress.in_flight[self] = None
        try:
            yield
        finally:
            self.attempt.progress.in_flight.pop(self, None)

    def _fits(self, entry: Entry) -> bool:
        return True


def _shown(arguments: Any) -> Any:
    try:
        data = plain(_beginning(arguments, iter(range(_SHOWN_BYTES))))
    except Exception:  # noqa: BLE001 - it holds itself, or will not be read.
        return "(cannot be shown)"
    return data if json_size(data) <= _SHOWN_BYTES else str(data)[:_SHOWN_BYTES]


def _beginning(value: Any, budget: Iterator[int]) -> Any:
    """As much as could be shown, and no config or context, since those may hold secrets."""
    is_array = hasattr(type(value), "__array_interface__")
    if is_injected(value) or (is_array and getattr(value, "size", 0) > _SHOWN_BYTES):
        return f"<{type(value).__name__}>"
    if isinstance(value, dict):
        items = zip(value.items(), budget, strict=False)
        return {key: _beginning(item, budget) for (key, item), _ in items}
    if isinstance(value, list | tuple):
        return [_beginning(item, budget) for item, _ in zip(value, budget, strict=False)]
    return value
