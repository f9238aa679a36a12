"""Which paused steps a delivery leaves waiting, so that an answer replays only its own branch.

A run is parked with a `Wait` for each pause, which names the steps that the pause stopped: the one
that made it, and those around that one. A step is left waiting while all its pauses are open.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from stepwell.core.json.plain import fingerprint
from stepwell.graphs.host import Parked, Pause, Wait
from stepwell.graphs.journal.attempt import Attempt, as_pause
from stepwell.graphs.private_api.tasks import Task

_KEY_CHARACTERS = 16


class WaitingSteps:
    """One delivery's view of the last parking, and what the next one is to store."""

    def __init__(self, parked: Parked, conditions: tuple[object, ...]) -> None:
        """Under other `conditions`, such as another version, a step might not pause as it did."""
        self._parked, self._conditions = parked, conditions
        self._pauses_of = _undisturbed(parked)
        self._kept: dict[str, str] = {}
        """The pauses of the steps that were left waiting, each with one that its step raised."""
        self._stopped_by: defaultdict[str, set[str]] = defaultdict(set)
        """By pause, the ids of the steps that it has stopped in this delivery."""
        self._may_wait: dict[str, bool] = {}
        """For each step that has run, whether the next delivery may leave it waiting."""

    def leave(self, task: Task, parent: Attempt | None) -> dict[str, Pause]:
        """The pauses that a step would only come to again. If there are none, it must run."""
        if not (ids := self._pauses_of and self._pauses_of.get(self._key(task.id))):
            return {}
        waits = self._parked.waits
        pauses = {
            it.id: as_pause(it, waits[it.id].kind, waits[it.id].scope, task.name)
            for it in task.interrupts
            if it.id in ids
        }
        if pauses:
            self._kept |= dict.fromkeys(ids, next(iter(pauses)))
            self._note_stop(ids, parent)
        return pauses

    def note_start(self, attempt: Attempt) -> None:
        self._may_wait[attempt.step.id] = False

    def note_pause(self, attempt: Attempt, pauses: Iterable[str]) -> None:
        self._note_stop(pauses, attempt)
        # The files that an inner step shows while it waits are saved by the step around it.
        has_draft = attempt.parent and attempt.files.is_used
        self._may_wait[attempt.step.id] = (
            attempt.is_saved and attempt.takes_answers and not has_draft
        )

    def waits(self, pauses: Mapping[str, Pause]) -> dict[str, Wait]:
        """For these pauses, those of the steps left waiting, and any other that stays open."""
        earlier = self._parked.waits
        kept = [id for id, raised in self._kept.items() if raised in pauses]
        waits = {id: earlier[id]._replace(steps=self._steps(id)) for id in kept}
        waits |= {id: Wait(it.kind, it.scope, self._steps(id)) for id, it in pauses.items()}
        # A replay may end before it has come to each open pause of its step.
        by_scope = {wait.scope: wait for wait in waits.values()}
        for id, scope in self._parked.open.items():
            if id not in waits and (beside := by_scope.get(scope)):
                waits[id] = beside._replace(kind=earlier.get(id, beside).kind)
        # Whatever wakes a run that has only one pause is meant for that one.
        return waits if earlier or len(waits) > 1 else {}

    def _note_stop(self, pauses: Iterable[str], attempt: Attempt | None) -> None:
        steps = [each.step.id for each in attempt.lineage()] if attempt else []
        for pause in pauses:
            self._stopped_by[pause].update(steps)

    def _steps(self, pause: str) -> tuple[str, ...]:
        steps = {self._key(step) for step in self._stopped_by[pause] if self._may_wait[step]}
        if pause in self._kept:
            steps.update(it for it in self._parked.waits[pause].steps if it not in self._replayed)
        return tuple(sorted(steps))

    @cached_property
    def _replayed(self) -> set[str]:
        return set(map(self._key, self._may_wait))

    @cached_property
    def _digest(self) -> str:
        return fingerprint(*self._conditions)

    def _key(self, step: str) -> str:
        return fingerprint(self._digest, step)[:_KEY_CHARACTERS]


def _undisturbed(parked: Parked) -> dict[str, set[str]]:
    """The pauses of each step that has had none end. If no step has, the run was woken for all."""
    ended = [wait for id, wait in parked.waits.items() if id not in parked.open]
    woken = {step for wait in ended for step in wait.steps}
    pauses: dict[str, set[str]] = {}
    for id, wait in parked.waits.items() if ended else ():
        for step in set(wait.steps) - woken:
            pauses.setdefault(step, set()).add(id)
    return pauses
