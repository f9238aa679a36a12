"""The actions of recorded work.

Folding finds which calls of one recording are a fix, a retry, a loop or a wait. Aligning then lines
up several recordings, so that each column is one step of the work.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from stepwell.improve.extraction.inference.conditions import separating
from stepwell.improve.extraction.paths import key_of, places
from stepwell.improve.extraction.sources.recordings import Call, Recording

_NESTING = 3
_SAME_PURPOSE = 0.6


@dataclass
class Action:
    calls: list[Call]
    repeats: Literal["for_each", "until"] | None = None
    fix: list["Action"] = field(default_factory=list)
    """If the call failed, what was done before it was tried again."""
    retry: "Action | None" = None
    slips: list[Call] = field(default_factory=list)
    """Failed tries before it, which the draft does not repeat."""
    hiccups: dict[Call, Call | None] = field(default_factory=dict)
    """For an item of a loop, a try that failed before the very same call went through."""

    @property
    def call(self) -> Call:
        return self.calls[0]

    @property
    def last(self) -> Call:
        return self.retry.last if self.retry else self.calls[-1]

    def all_calls(self) -> Iterator[Call]:
        for call in self.calls:
            yield from filter(None, (self.hiccups.get(call), call))
        for action in (*self.fix, *filter(None, [self.retry])):
            yield from action.all_calls()


def fold(recording: Recording) -> list[Action]:
    return _Folder(recording).fold(0, len(recording.calls), depth=0)


def likeness(one: Call, other: Call) -> float:
    """How alike two calls are, from 0 to 1. One tool, such as a shell, may serve many ends."""
    if one.callee != other.callee:
        return 0
    shared = 2 * len(one.words & other.words) / (len(one.words) + len(other.words))
    return (1 + 9 * shared) / 10


def varying(calls: Sequence[Call]) -> list[str]:
    return [k for k in calls[0].arguments if len({key_of(c.arguments[k]) for c in calls}) > 1]


class _Folder:
    def __init__(self, recording: Recording) -> None:
        self._calls, self._said = recording.calls, "\n".join(recording.said)
        self._lists: dict[int, set[str]] = {}

    def fold(self, at: int, end: int, depth: int) -> list[Action]:
        actions = []
        while at < end:
            action, at = self._action(at, end, depth)
            actions.append(action)
        return actions

    def _action(self, at: int, end: int, depth: int) -> tuple[Action, int]:
        """The action that starts here, and where the next one does."""
        call = self._calls[at]
        if action := self._repetition(at, end):
            return action, at + len(list(action.all_calls()))
        if not call.failed:
            return Action([call]), at + 1
        again = self._retry_of(at, end)
        if again is None:
            return Action([call]), at + 1
        if again == at + 1 and (depth >= _NESTING or _was_a_slip(call, self._calls[again])):
            action, after = self._action(again, end, depth)
            action.slips.insert(0, call)
            return action, after
        if depth >= _NESTING:
            return Action([call]), at + 1
        if self._calls[again].failed:
            retry, after = self._action(again, end, depth + 1)
        else:
            retry, after = Action([self._calls[again]]), again + 1
        return Action([call], fix=self.fold(at + 1, again, depth + 1), retry=retry), after

    def _retry_of(self, at: int, end: int) -> int | None:
        failed, calls = self._calls[at], self._calls
        later = [n for n in range(at + 1, end) if _has_same_purpose(failed, calls[n])]
        same = [n for n in later if calls[n].arguments == failed.arguments]
        return min(same or later, default=None)

    def _repetition(self, at: int, end: int) -> Action | None:
        first = self._calls[at]
        form, rest = (first.callee, first.arguments.keys()), self._calls[at:end]
        alike = list(takewhile(lambda c: (c.callee, c.arguments.keys()) == form, rest))
        hiccups = _going_through(alike)
        if (items := list(hiccups)) and varying(items) and self._come_from_a_list(items, at):
            return Action(items, "for_each", hiccups=hiccups)
        polls = list(takewhile(lambda c: not c.failed, alike))
        if len(polls) > 1 and not varying(polls):
            has_end = separating([polls[-1].value], [call.value for call in polls[:-1]])
            return Action(polls, "until") if has_end else None
        return None

    def _come_from_a_list(self, calls: list[Call], at: int) -> bool:
        columns = [[call.arguments[key] for call in calls] for key in varying(calls)]
        named = [
            isinstance(v, str | int) and " " not in str(v) and str(v) in self._said
            for v in columns[0]
        ]
        if len(columns) == 1 and all(named):
            return True
        return any(key_of(c) in self._lists_in(earlier) for earlier in range(at) for c in columns)

    def _lists_in(self, at: int) -> set[str]:
        if at not in self._lists:
            values = (value for _, value in places(self._calls[at].value))
            self._lists[at] = {key_of(value) for value in values if isinstance(value, list)}
        return self._lists[at]


def _going_through(calls: Sequence[Call]) -> dict[Call, Call | None]:
    """The calls that succeeded, each with its failed try, up to an error that needed more."""
    found: dict[Call, Call | None] = {}
    failed = None
    for call in calls:
        if failed and (call.failed or call.arguments != failed.arguments):
            break
        if not call.failed:
            found[call] = failed
        failed = call if call.failed else None
    return found


def _has_same_purpose(one: Call, other: Call) -> bool:
    """Whether two calls do the same. Only a sentence or a command can change a tool's purpose."""
    values = [*one.arguments.values(), *other.arguments.values()]
    is_general = any(isinstance(value, str) and " " in value for value in values)
    return one.callee == other.callee and (not is_general or likeness(one, other) >= _SAME_PURPOSE)


def _was_a_slip(failed: Call, retry: Call) -> bool:
    """Whether the caller gave a wrong value. A flag, or one that the error corrects, is none."""
    changed = [
        k for k, v in failed.arguments.items() if key_of(retry.arguments.get(k)) != key_of(v)
    ]
    return any(
        not isinstance(failed.arguments[key], bool)
        and not re.search(rf"\b{re.escape(str(retry.arguments.get(key)))}\b", failed.text)
        for key in changed
    )


Column = dict[int, Action]
"""By the number of its recording, each action that is this step."""


def align(recordings: Mapping[int, Sequence[Action]]) -> list[Column]:
    """Line recordings up, longest first, since the others are then mostly parts of it."""
    columns: list[Column] = []
    for number in sorted(recordings, key=lambda number: -len(recordings[number])):
        columns = _merged(columns, recordings[number], number)
    return [dict(sorted(column.items())) for column in columns]


def _merged(columns: list[Column], actions: Sequence[Action], number: int) -> list[Column]:
    fits = [[_fit(column, action) for action in actions] for column in columns]
    # best[c][a] is the most that the columns from c on and the actions from a on can score.
    best = [[0.0] * (len(actions) + 1) for _ in range(len(columns) + 1)]
    for c in reversed(range(len(columns))):
        for a in reversed(range(len(actions))):
            best[c][a] = max(fits[c][a] + best[c + 1][a + 1], best[c + 1][a], best[c][a + 1])

    merged, c, a = [], 0, 0
    while c < len(columns) and a < len(actions):
        if fits[c][a] and best[c][a] == fits[c][a] + best[c + 1][a + 1]:
            merged.append(columns[c] | {number: actions[a]})
            c, a = c + 1, a + 1
        elif best[c][a] == best[c + 1][a]:
            merged.append(columns[c])
            c += 1
        else:
            merged.append({number: actions[a]})
            a += 1
    return [*merged, *columns[c:], *({number: action} for action in actions[a:])]


def _fit(column: Column, action: Action) -> float:
    first = next(iter(column.values()))
    if first.call.callee != action.call.callee:
        return 0
    together = [*column.values(), action]
    forms = {"fails" if each.call.failed else each.repeats for each in together} - {None}
    same_keys = all(each.call.arguments.keys() == first.call.arguments.keys() for each in together)
    if len(forms) > 1 or ("for_each" in forms and not same_keys):
        return 0
    return likeness(first.call, action.call)
