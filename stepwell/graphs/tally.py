"""What one run did, in a form that may outlive the run and its user: names and digests only."""

import json
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from stepwell.core.passages import Passage
from stepwell.core.plain import fingerprint

Kind = Literal["ran", "error", "document", "tool"]

NO_STEP = "(start)"
"""Where a run fails that reaches no step."""

_MARKS = 128
_DETAILS = 64
_NAME_CHARACTERS = 100
_BEST_PASSAGES = 3


class Tally:
    """A set, so that a step which is replayed or fanned out counts once. Any thread may add."""

    def __init__(self, saved: str | None = None) -> None:
        self.last_step, marks = json.loads(saved) if saved else (NO_STEP, [])
        self._marks: set[tuple[str, str, str]] = set(map(tuple, marks))
        self._saved = (self.last_step, len(self._marks))

    def ran(self, step: str) -> None:
        self.last_step = step[:_NAME_CHARACTERS]
        self._mark(step, "ran")

    def met(self, step: str, error: BaseException) -> None:
        self._mark(step, "error", signature(error))

    def read(self, step: str, collection: str, passages: Iterable[Passage]) -> None:
        for passage in list(passages)[:_BEST_PASSAGES]:
            self._mark(step, "document", f"{digest(passage.source)} {collection}")

    def used(self, step: str, definition: object) -> None:
        self._mark(step, "tool", digest(definition))

    def unsaved(self) -> str:
        """What a later delivery needs in order to go on, or nothing if that has not changed."""
        marks = list(self._marks)
        before, self._saved = self._saved, (self.last_step, len(marks))
        return "" if before == self._saved else json.dumps([self.last_step, marks])

    def closed(self, failed_at: str | None = None) -> str:
        """The record to keep: the last step, and for each step its marks by kind."""
        last = (failed_at or self.last_step)[:_NAME_CHARACTERS]
        steps: dict[str, dict[str, list[str]]] = {last: {}}
        for step, kind, detail in sorted(self._marks.copy()):
            marks = steps.setdefault(step, {})
            if kind != "ran":
                marks.setdefault(kind, []).append(detail)
        return json.dumps([last, steps], separators=(",", ":"))

    def _mark(self, step: str, kind: Kind, detail: str = "") -> None:
        # Documents are the only marks that a run can have thousands of.
        if len(self._marks) < (_DETAILS if kind == "document" else _MARKS):
            self._marks.add((step[:_NAME_CHARACTERS], kind, detail[:_NAME_CHARACTERS]))


def digest(value: object) -> str:
    return fingerprint(value)[:8]


def signature(error: BaseException) -> str:
    """Its class, its HTTP status and its line in the skill. A message may quote a user."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    fields = vars(error)
    status = fields.get("status_code") or getattr(fields.get("response"), "status_code", None)
    is_http = isinstance(status, int) and 100 <= status < 600
    return type(error).__name__ + (f" {status:d}" if is_http else "") + source_line(error)


def source_line(error: BaseException) -> str:
    """The last of the skill's own lines that the error passed through."""
    lines = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("_stepwell_")
    ]
    return lines[-1] if lines else ""
