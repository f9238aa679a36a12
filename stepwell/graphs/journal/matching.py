"""Which of the journal's entries each call of a step is."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from stepwell.core.json.plain import fingerprint
from stepwell.graphs.host import Entry, Host, Pause

BRANCH_PATIENCE_SECONDS = 20

Holder = tuple[object, ...]
"""A token for an attempt, then one for each that it is inside. They keep no attempt in memory."""

_taking, _branching = threading.Lock(), threading.RLock()


class Branches:
    """The tasks and threads that a replayed step has running. `branches.py` reports them."""

    def __init__(self) -> None:
        self._started_by: dict[object, object] = {}
        self._running: set[object] = set()
        self._waiting: list[object] = []

    def start(self, branch: object, by: object) -> None:
        with _branching:
            self._started_by[branch] = by
            self._running.add(branch)

    def end(self, branch: object) -> None:
        with _branching:
            self._running.discard(branch)
            if not self._running:  # A task's context holds the attempt, which holds this.
                self._started_by.clear()

    def has_any_besides(self, own: Iterable[object]) -> bool:
        """One that has started others is taken to await them."""
        running, awaiting = self._running.copy(), set()
        for branch in running:
            while (branch := self._started_by.get(branch)) and branch not in awaiting:
                awaiting.add(branch)
        return bool(running - awaiting - set(own))

    async def wait_while(self, condition: Callable[[], object], own: Sequence[object]) -> None:
        """For as long as another is at work, and so may yet make a recorded call."""
        self._waiting += own
        try:
            while condition() and self.has_any_besides(self._waiting):
                if time.monotonic() > self._patience_ends:
                    return
                await asyncio.sleep(0.005 + len(self._waiting) / 2000)  # Many would crowd it out.
        finally:
            for branch in own:
                self._waiting.remove(branch)

    @cached_property
    def _patience_ends(self) -> float:
        return time.monotonic() + BRANCH_PATIENCE_SECONDS


class Calls:
    """The calls of one attempt at a step, with those of the unsaved steps inside it.

    A call's key is a stem, which says what the call is, and its count among identical calls.
    """

    def __init__(self, host: Host, scope: str) -> None:
        self._host, self.scope = host, scope
        self._left_over = dict.fromkeys(self.entries)
        self.is_replay = bool(self._left_over)
        self._holders: dict[str, Holder | None] = {}
        """By key, the attempt whose call has it. None once a failed call has let it go."""
        self._counts: dict[str, int] = {}
        """By stem, how many keys have been given out, by this attempt and the earlier ones."""
        for key in self._left_over:
            stem, _, count = key.rpartition("-")
            self._counts[stem] = max(self._counts.get(stem, 0), int(count) + 1)
        self._recorded_stems = frozenset(self._counts)
        self._opaque: dict[str, list[object]] = {}
        self.failures_met: Counter[str] = Counter()
        """By key, how often a call has raised, in earnest or from the journal."""
        self.failed_replies: dict[str, dict[str, Entry]] = {}
        """By prompt. A model's failure is journaled only once another has answered in its place."""
        self.branches = Branches()
        self.unknown_outcome: Pause | None = None
        """The question that one of the calls has paused for."""

    @property
    def entries(self) -> Mapping[str, Entry]:
        return self._host.journal.entries(self.scope)

    def stem(self, *identity: object) -> str:
        return fingerprint(self._host.run.id, self.scope, *identity)

    def take_key(
        self,
        holder: Holder,
        stem: str,
        hint: str = "",
        fits: Callable[[Entry], bool] = lambda _: True,
    ) -> str:
        """The key of a recorded call with this stem, by choice one with this hint, or a new key."""
        with _taking:
            count = self._counts.get(stem, 0)
            free = [key for key in _keys(stem, count) if self._holders.get(key) is None]
            recorded = [entry for entry in map(self.entries.get, free) if entry and fits(entry)]
            hinted = [entry for entry in recorded if entry.hint == hint]
            unused = (key for key in free if key not in self.entries)
            key = (hinted or recorded)[0].id if recorded else next(unused, f"{stem}-{count}")
            self._counts[stem] = count if key in free else count + 1
            self._take(holder, key)
        return key

    def take_key_among(self, holder: Holder, keys: Iterable[str]) -> str | None:
        """The first of `keys` that no call has."""
        with _taking:
            key = next((key for key in keys if self._holders.get(key) is None), None)
            return key and self._take(holder, key)

    def release(self, key: str) -> None:
        self._holders[key] = None

    def release_all(self, of: Holder) -> None:
        """The keys of an attempt, and of those inside it."""
        for key, holder in self._holders.copy().items():
            if holder and of[0] in holder:
                self.release(key)

    def dismiss(self, key: str) -> None:
        """No longer count an entry as left over. Its own call, should it come, still gets it."""
        self._left_over.pop(key, None)

    def left_over(self) -> list[Entry]:
        """The entries of earlier attempts that no call of this one has matched."""
        return [self.entries[key] for key in list(self._left_over)]

    def has_twin(self, stem: str, opaque: list[object]) -> bool:
        """Whether a call that looks the same was made with other objects."""
        first = self._opaque.setdefault(stem, opaque) if opaque else opaque
        return list(map(id, first)) != list(map(id, opaque))

    def was_recorded(self, stem: str) -> list[Entry]:
        """The entries with this stem, if an earlier attempt made any."""
        keys = _keys(stem, self._counts[stem]) if stem in self._recorded_stems else ()
        return [entry for entry in map(self.entries.get, keys) if entry]

    def _take(self, holder: Holder, key: str) -> str:
        self._holders[key] = holder
        self._left_over.pop(key, None)
        return key


def _keys(stem: str, count: int) -> Iterator[str]:
    return (f"{stem}-{each}" for each in range(count))
