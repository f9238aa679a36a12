"""From lined-up recordings to one procedure."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from stepwell.improve.extraction.inference.actions import Action, Column, align
from stepwell.improve.extraction.inference.arguments import Binder, Scope, bind_loop
from stepwell.improve.extraction.inference.conditions import Condition, phrase_of, separating
from stepwell.improve.extraction.paths import MISSING, key_of
from stepwell.improve.extraction.procedure import Decision, Fix, Procedure, Source, Step, Value
from stepwell.improve.extraction.sources.recordings import Call, Recording
from stepwell.improve.extraction.syntax import Names, literal, words_of
from stepwell.improve.redaction import Redaction

_GLOBALS = (
    *("request", "step", "each", "graph", "os", "entrypoint", "current_run", "pause_for"),
    *("needed", "word_after"),
)
_VERBS = {"get", "list", "find", "fetch", "take", "create", "start", "read", "check", "look", "up"}

Steps = list[Step | Decision]


class Inference:
    def __init__(self, recordings: Sequence[Recording], redaction: Redaction) -> None:
        self.readers: dict[Call, list[Source]] = defaultdict(list)
        """For each call, the sources that stand for what it gave."""
        self.phrases: dict[Call, str] = {}
        self._redaction = redaction
        self._binder = Binder(recordings, redaction)
        self._names = Names.beside_builtins(_GLOBALS)

    def procedure(self, folded: Sequence[Sequence[Action]]) -> Procedure:
        steps, _ = self._sequence(dict(enumerate(folded)), Scope())
        return Procedure(steps, self._binder.inputs, list(dict.fromkeys(self._binder.notes)))

    def _sequence(
        self, actions: Mapping[int, Sequence[Action]], scope: Scope
    ) -> tuple[Steps, Scope]:
        return self._block(align(actions), set(actions), scope)

    def _block(self, columns: list[Column], among: set[int], scope: Scope) -> tuple[Steps, Scope]:
        steps: Steps = []
        left_out: set[int] = set()
        while columns:
            some = set(columns[0])
            if some == among:
                steps.append(step := self._step(columns.pop(0), scope))
                scope, left_out = scope if step.for_each else scope.seeing(step.result), set()
                continue
            own = list(takewhile(some.issuperset, columns))
            columns, last = columns[len(own) :], steps[-1] if steps else None
            condition = self._condition(some, among - some, scope)
            inner, _ = self._block(own, some, scope._replace(is_always_run=False))
            is_else = isinstance(last, Decision) and (last.is_two_way or not condition)
            if isinstance(last, Decision) and is_else and some == left_out:
                last.otherwise, left_out = inner, set()
            else:
                code, is_two_way = condition or self._switch(inner, some)
                steps.append(Decision(code, inner, len(some), len(among), is_two_way))
                left_out = among - some
                if not is_two_way:
                    self._binder.notes.append(_UNSEEN)
        return steps, scope

    def _condition(self, yes: set[int], no: set[int], scope: Scope) -> tuple[str, bool] | None:
        inputs = [
            Source(f"request[{literal(input.name)}]", "the input", input.values)
            for input in self._binder.inputs
            if input.is_required
        ]
        found = [
            (condition, source)
            for source in (*reversed(scope.sources), *inputs)
            if (condition := self._separating(source, sorted(yes), sorted(no)))
        ]
        if not found:
            return None
        condition, source = min(found, key=lambda each: each[0].rank)
        source.read.add(condition.reads)
        return condition.code(source.code), condition.is_two_way

    def _separating(self, source: Source, yes: list[int], no: list[int]) -> Condition | None:
        values = source.values
        return separating([values[n] for n in yes], [values[n] for n in no], self._binder.is_public)

    def _switch(self, steps: Steps, some: Collection[int]) -> tuple[str, bool]:
        """An input that makes a choice which nothing in the recordings explains."""
        tool = next(step.tool for step in steps if isinstance(step, Step))
        name = self._binder.new_input(f"with {tool}", dict.fromkeys(some, True)).name
        self._binder.notes.append(
            f"Nothing explains why only some recordings took a step, so the input {name} decides."
        )
        return f"request.get({literal(name)})", True

    def _step(
        self, column: Column, scope: Scope, first_try: tuple[Step, Column] | None = None
    ) -> Step:
        tool = next(iter(column.values())).call.tool
        result = first_try[0].result if first_try else self._result(tool, column)
        slips = {phrase_of(call, self._redaction) for a in column.values() for call in a.slips}
        step = Step(tool, {}, result, slips=sorted(filter(None, slips)))
        if any(action.repeats == "for_each" for action in column.values()):
            bind_loop(step, column, scope, self._binder, self._names)
        for key in dict.fromkeys(key for a in column.values() for key in a.call.arguments):
            if key not in step.arguments:
                step.arguments[key] = self._argument(key, column, scope, first_try)
        if any(action.repeats == "until" for action in column.values()):
            step.until = self._until(step, column)
        if failed := {n: action for n, action in column.items() if action.call.failed}:
            self._add_fixes(step, failed, scope._replace(is_always_run=False))
        self._add_waits(step, column)
        return step

    def _result(self, tool: str, column: Column) -> Source:
        shown = self._redaction.text(tool)
        words = words_of(shown.rpartition("__")[2])
        noun = " ".join(words[len(list(takewhile(_VERBS.__contains__, words))) :])
        values = {n: None if a.last.failed else a.last.value for n, a in column.items()}
        name = self._names.new(noun or "found", "result")
        source = Source(name, f"the result of `{'_'.join(words_of(shown))}`", values)
        for action in column.values():
            for call in [action.last] if action.retry else action.calls:
                self.readers[call] += [] if call.failed else [source]
        return source

    def _argument(
        self, key: str, column: Column, scope: Scope, first_try: tuple[Step, Column] | None
    ) -> Value:
        values = {n: a.call.arguments[key] for n, a in column.items() if key in a.call.arguments}
        if len(values) < len(column):
            name = literal(self._binder.new_input(key, values).name)
            return Value(f"request[{name}]", "the input", only_if=f"{name} in request")
        if first_try and key in first_try[0].arguments:
            before = {n: first_try[1][n].call.arguments.get(key, MISSING) for n in values}
            if key_of(before) == key_of(values):
                return first_try[0].arguments[key]
        return self._binder.bind(key, values, scope)

    def _until(self, step: Step, column: Column) -> str | None:
        ends = [action.calls[-1].value for action in column.values()]
        waits = [call.value for action in column.values() for call in action.calls[:-1]]
        condition = separating(ends, waits, self._binder.is_public)
        if condition is None:
            self._binder.notes.append("A call was repeated to no clear end, and is made only once.")
            for action in column.values():
                del action.calls[:-1]
            return None
        step.result.read.add(condition.reads)
        return condition.code(step.result.code)

    def _add_fixes(self, step: Step, failed: Column, scope: Scope) -> None:
        errors = {n: action.call.value for n, action in failed.items()}
        step.error = Source(self._names.new("error"), "the error", errors, is_error=True)
        for phrase, group in self._by_phrase(failed).items():
            fixed = {n: action for n, action in group.items() if action.retry}
            steps, inside = self._sequence(
                {n: a.fix for n, a in fixed.items()}, scope.seeing(step.error)
            )
            retries = {n: action.retry for n, action in fixed.items() if action.retry}
            retry = self._step(retries, inside, (step, fixed)) if retries else None
            step.fixes.append(Fix(phrase, steps, retry, len(fixed or group)))
            if not phrase:
                self._binder.notes.append(_ANY_ERROR)
            if len(fixed) < len(group):
                self._binder.notes.append(_AT_ODDS if fixed else _NO_FIX)
            for action in group.values():
                self.readers[action.call].append(step.error)
                self.phrases[action.call] = phrase

    def _add_waits(self, step: Step, column: Column) -> None:
        """Add a wait for each error that a loop's items got past by trying again."""
        met_in = defaultdict(set)
        for n, action in column.items():
            for call in filter(None, action.hiccups.values()):
                self.phrases[call] = phrase_of(call, self._redaction)
                met_in[self.phrases[call]].add(n)
        if met_in:
            step.error = Source(self._names.new("error"), "the error", {}, is_error=True)
        for phrase in sorted(met_in, key=lambda p: (-len(p), p)):
            retry = Step(step.tool, step.arguments, step.result)
            step.fixes.append(Fix(phrase, [], retry, len(met_in[phrase])))
            self._binder.notes += [] if phrase else [_ANY_ERROR]

    def _by_phrase(self, failed: Column) -> dict[str, Column]:
        """The failures by their words, in the order of testing: the most particular first."""
        own = {phrase_of(action.call, self._redaction) for action in failed.values()}
        groups: dict[str, Column] = {
            phrase: {} for phrase in sorted(own, key=lambda p: (-len(p), p))
        }
        for n, action in failed.items():
            groups[next(phrase for phrase in groups if phrase in action.call.text)][n] = action
        return {phrase: group for phrase, group in groups.items() if group}


_UNSEEN = "A decision knows only the recorded values. With another, its steps are left out."
_ANY_ERROR = "An error had no words to know it by, so one handler meets every error of its tool."
_NO_FIX = "The recordings went on after an error that nothing fixed, and so does the draft."
_AT_ODDS = "Some recordings fixed an error, as the draft does. The cases of the others will fail."
