"""Finding and removing the checkpoints that only a thread's expired runs had any use for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from stepwell.runtime.checkpoints import scripts
from stepwell.runtime.checkpoints.records import Batch, Lineage, Place, Record
from stepwell.runtime.checkpoints.sweeping import AT_ONCE
from stepwell.runtime.checkpoints.thread import Bounds, Thread


@dataclass(frozen=True)
class Past:
    """A thread's checkpoints up to some time. All the later ones stay."""

    lineage: Lineage
    continued: set[Place]
    """Where later checkpoints go on from, and where the next run will."""
    orphans: dict[Place, list[Batch]]
    later_runs: set[str]
    """Those that wrote the later checkpoints."""

    @classmethod
    async def read(cls, thread: Thread, until: datetime) -> Self:
        # This comes first: whatever a run writes during the other reads descends from it.
        latest = await thread.record(None)
        old, later_runs, continued = [], set(), {latest.place} if latest else set()
        async for record, _ in thread.records(Bounds.of(None)):
            if datetime.fromisoformat(record.checkpoint["ts"]) <= until:
                old.append(record)
                continue
            later_runs.add(_run_of(record))
            continued.discard(record.place)
            if record.parent_place:
                continued.add(record.parent_place)
        return cls(Lineage(old), continued, await thread.orphans(), later_runs)

    def superseded(self, runs: Collection[str], starts: Collection[str]) -> set[Place]:
        """What neither these runs need, nor any that is to start from one of these checkpoints."""
        records = self.lineage.records
        own = {place for place, record in records.items() if _run_of(record) in runs}
        tips = self.continued | {Place("", id) for id in starts}
        # The thread returns there if a run that branched from further back is rolled back.
        tips.update(it for it in self.lineage.latest(records.keys() - own) if not it.namespace)
        for place, record in records.items():
            # A run's first writes can sit on the last checkpoint of the run before it.
            if any(batch.run in runs for batch in record.batches.values()):
                tips.add(place)
            if place in own and record.parent_place:
                tips.add(record.parent_place)
        needed = {place for tip in (tips - own) & records.keys() for place in self._state_at(tip)}
        newest = max((place.id for place in records), default="")
        abandoned = {
            place
            for place, batches in self.orphans.items()
            if place.id < newest and not any(batch.run in runs for batch in batches)
        }
        return (records.keys() - own - needed) | abandoned

    def runs_without(self, places: Collection[Place]) -> set[str]:
        """Those that still have a checkpoint once these are gone."""
        records = self.lineage.records
        return self.later_runs | {_run_of(records[place]) for place in records.keys() - places}

    def _state_at(self, tip: Place) -> Iterator[Place]:
        lineage, tips = self.lineage, [tip]
        if not tip.namespace:
            yield from (kept := lineage.state_at(tip, with_edits=True))
            # A fork from any of those takes the subgraphs that remember, as they were at the time.
            earlier = lineage.before(min(place for place in kept if not place.namespace))
            yield from filter(_remembers, lineage.before(tip) - earlier)
            tips = list(filter(_remembers, lineage.latest(earlier)))
        for place in tips:
            yield place
            yield from lineage.needed_by(place)


def _run_of(record: Record) -> str:
    return str(record.metadata.get("run_id"))


def _remembers(place: Place) -> bool:
    return bool(place.namespace) and ":" not in place.namespace


async def drop(thread: Thread, places: Collection[Place]) -> None:
    """The newest go first, so that whichever are left when it stops still have their ancestors."""
    ordered = [str(place) for place in sorted(places, key=lambda it: it.id, reverse=True)]
    for at in range(0, len(ordered), AT_ONCE):
        some = ordered[at : at + AT_ONCE]
        await scripts.drop_checkpoints(thread.redis, thread.id, thread.fence, some)
