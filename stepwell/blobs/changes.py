"""A workspace's history: a log of changes, and the listing that they add up to."""

import uuid
from bisect import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stepwell.blobs.listing import FOLDER, Difference, Listing, apply, beside, digests_in

Kind = Literal["put", "step", "call", "failure", "draft", "rewind", "rollback", "base"]


@dataclass(frozen=True)
class Change:
    """One entry of the log. A *position* is a count of entries from the log's start.

    A client makes a `put`, and a top-level step that finishes makes a `step`. Three kinds are
    provisional, and count only until their step finishes: a `call` for an effect, a tool or an
    inner step that has finished; a `draft`, which clients alone see, for a step that waits; and a
    `failure`, which only a replay uses, for a call that raised. A `rewind` undoes all that came
    after `seen`, and a `rollback` all that its run did. A `base` has what all the changes before it
    added up to, once those are dropped.
    """

    kind: Kind
    files: Difference = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    run: str = ""
    step: str = ""
    """The id of the top-level step."""
    round: str = ""
    """The checkpoint that the step started from, as did those that ran beside it."""
    start: int = 0
    """The position at which the step took its files."""
    seen: int = 0
    """The position up to which it has been given the puts of clients."""
    order: int = 0
    """Its place among the changes of its run, which may be stored in another order."""
    since: int = 0
    """For a call during which others were saved, the `order` at which it began."""
    folder: str = ""
    """For a call, the scope of the inner step in whose folder it worked."""
    retries: int = 0
    """How often an operator had retried the run by then."""
    call: str = ""
    """For an inner step, the call of a task or a subgraph that it belongs to."""
    pauses: Sequence[str] = ()
    """For a draft, the ids of what its step waits for."""


DROPPED = Change("put", id="")
"""Stands for each change before a `base`, so that the rest keep their positions."""


def dropped_from(log: Sequence[Change]) -> int:
    return bisect(log, False, key=lambda change: change is not DROPPED)


def first_needed(log: Sequence[Change], position: int, runs: Collection[str]) -> int:
    """How many changes a `base` may replace, with no effect on these runs or from `position` on."""
    positions = range(len(log) - 1, dropped_from(log) - 1, -1)
    first_of = {log[at].run: at for at in positions}
    cut = min(position, len(log), *(at for run, at in first_of.items() if run in runs))
    for at in positions:
        if at < cut:
            break
        # What stays needs the rest of its run, and the listing that it began from.
        if (change := log[at]).run:
            cut = min(cut, first_of[change.run])
        if change.kind == "rewind":
            cut = min(cut, change.seen)
        elif change.step and (change.files or change.start):
            cut = min(cut, change.start)
    return cut


def in_force(log: Sequence[Change]) -> list[tuple[int, Change]]:
    """The changes that nothing has undone, each with the position before it."""
    kept, rolled_back, at = [], set(), len(log)
    while (at := at - 1) >= 0 and log[at] is not DROPPED:
        change = log[at]
        if change.kind == "rollback":
            rolled_back.add(change.run)
        elif change.run in rolled_back:
            continue
        elif change.kind == "rewind":
            at = change.seen
        else:
            kept.append((at, change))
    return kept[::-1]


def listing_of(
    log: Sequence[Change], *, without_round: str | None = None, drafts_of: str | None = None
) -> Listing:
    """The files that a log adds up to, with the drafts of at most one run."""
    changes = in_force(log)
    finished = {change.step for _, change in changes if change.kind == "step"}
    drafts = {it.step: it for _, it in changes if it.kind == "draft" and it.run == drafts_of}
    listing: Listing = {}
    put_at: dict[str, int] = {}
    for at, change in changes:
        is_provisional = change.kind == "call" or change is drafts.get(change.step)
        counts = change.kind == "step" or (is_provisional and change.step not in finished)
        if change.kind == "put":
            apply(listing, change.files)
            put_at |= dict.fromkeys(change.files, at)
        elif change.kind == "base":
            listing = {path: node for path, node in change.files.items() if node}
        elif counts and change.round != without_round:
            apply(listing, _around_puts(change, listing, put_at))
    return listing


def _around_puts(change: Change, listing: Listing, put_at: dict[str, int]) -> Difference:
    """A file that a client put, and that the step never saw, stays. The step's goes beside it."""
    files: Difference = {}
    for path, node in change.files.items():
        if put_at.get(path, -1) < change.seen or listing.get(path, node) == node:
            files[path] = node
        elif node and node != FOLDER and change.kind != "draft":
            files[beside(path, node)] = node
    return files


def has_unfinished_step(log: Sequence[Change]) -> bool:
    changes = [change for _, change in in_force(log) if change.step]
    return bool({it.step for it in changes} - {it.step for it in changes if it.kind == "step"})


def digests_of(log: Sequence[Change]) -> set[str]:
    return digests_in(node for change in log[dropped_from(log) :] for node in change.files.values())
