"""What to draw: the steps and edges that a version declares, and the path that a run took.

The log names steps and no edges, so the path is worked out from which steps followed which.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from langgraph.constants import END, START

from stepwell.server.console.timeline import Entry
from stepwell.skills.library.version import Outline

MOST_STEPS = 80
_MOST_LINKS = 240
_DEEPEST = 4
"""Of boxes within boxes. A task that calls itself has no other limit."""


@dataclass
class Node:
    attempts: list[Entry] = field(default_factory=list)
    inner: "Diagram | None" = None

    @property
    def visits(self) -> int:
        return len({attempt.header.task for attempt in self.attempts})

    @property
    def kinds(self) -> list[str]:
        return sorted({kind for attempt in self.attempts for kind in attempt.kinds}, reverse=True)

    @property
    def status(self) -> str:
        """Of a fan-out, that of the branch which most needs a look."""
        latest = {attempt.header.task: attempt.status for attempt in self.attempts}.values()
        urgent = ("running", "paused", "failed", "cut_short", "finished")
        return next((status for status in urgent if status in latest), "unvisited")


@dataclass
class Link:
    is_conditional: bool
    is_taken: bool = False


class Diagram:
    def __init__(self, outline: Outline) -> None:
        self.nodes = {name: Node() for name in outline.steps}
        self.links = {
            (edge.source, edge.target): Link(edge.is_conditional) for edge in outline.edges
        }
        self.left_out = 0
        for name, inner in outline.inner.items():
            self.nodes[name].inner = Diagram(inner)
        self._into: dict[str, set[str]] = {}
        for source, target in self.links:
            self._into.setdefault(target, set()).add(source)
        self.begin()

    def follow(self, attempts: Iterable[Entry], *, has_succeeded: bool) -> None:
        for attempt in attempts:
            self.visit(attempt.header.step, attempt, depth=0)
        if has_succeeded and self._round:
            self._arrive(END, set(self._round))

    def trim(self) -> None:
        """A graph too large to read is cut down to the steps that ran last."""

        def last_ran(name: str) -> int:
            return max((attempt.header.id for attempt in self.nodes[name].attempts), default=0)

        dropped = set(sorted(self.nodes, key=last_ran, reverse=True)[MOST_STEPS:])
        self.left_out = len(dropped)
        self.nodes = {name: node for name, node in self.nodes.items() if name not in dropped}
        known = {START, END, *self.nodes}
        links = [pair for pair in self.links.items() if known.issuperset(pair[0])]
        if len(links) > _MOST_LINKS:
            links = sorted(links, key=lambda pair: not pair[1].is_taken)[:_MOST_LINKS]
        self.links = dict(links)
        for node in self.nodes.values():
            if node.inner:
                node.inner.trim()

    def begin(self) -> None:
        self._before, self._round = {START}, dict[str, Entry]()

    def visit(self, path: str, attempt: Entry, *, depth: int) -> None:
        if parent := self._parent_of(path):
            if depth < _DEEPEST:
                node = self.nodes[parent]
                node.inner = node.inner or Diagram(Outline())
                node.inner.visit(path[len(parent) + 1 :], attempt, depth=depth + 1)
        elif path != START:
            self._visit_own(path, attempt, is_root=depth == 0)

    def _visit_own(self, path: str, attempt: Entry, *, is_root: bool) -> None:
        node = self.nodes.setdefault(path, Node())
        if attempt.header.fields["attempt"] == 1:
            if self._round and self._has_round_ended(attempt, is_root=is_root):
                self._before, self._round = set(self._round), {}
            self._arrive(path, self._before)
            if node.inner:
                node.inner.begin()
        self._round[path] = attempt
        node.attempts.append(attempt)

    def _parent_of(self, path: str) -> str | None:
        """A step's own name may have a slash in it too."""
        if path in self.nodes:
            return None
        prefixes = (path[:at] for at, character in enumerate(path) if character == "/")
        return next((name for name in prefixes if name in self.nodes), None)

    def _has_round_ended(self, attempt: Entry, *, is_root: bool) -> bool:
        """Steps that run side by side share a checkpoint, but a subgraph's own is not logged."""
        others = self._round.values()
        if is_root:
            checkpoint: str | None = next(iter(others)).header.fields["checkpoint"]
            return checkpoint != attempt.header.fields.get("checkpoint")
        # Calls of one task that only happen to follow each other are no loop.
        name = attempt.header.step
        if all(other.header.step == name for other in others) and not self._has_loop_in_round():
            return False
        return all(other.ended_by and other.ended_by < attempt.header.id for other in others)

    def _has_loop_in_round(self) -> bool:
        return any(name in self._into.get(name, ()) for name in self._round)

    def _arrive(self, target: str, before: set[str]) -> None:
        declared = self._into.get(target, set())
        # A join or a deferred step is reached from steps of rounds long past.
        owed = {
            source
            for source in declared & self.nodes.keys()
            if self.nodes[source].attempts
            and not (
                self.links[source, target].is_conditional or self.links[source, target].is_taken
            )
        }
        failed = {name for name, attempt in self._round.items() if attempt.status == "failed"}
        sources = owed | declared & before or declared & failed
        if not sources and before == {START} and any(START in each for each in self._into.values()):
            return  # A fork begins in the middle.
        for source in sources or before:
            self.links.setdefault((source, target), Link(is_conditional=True)).is_taken = True
