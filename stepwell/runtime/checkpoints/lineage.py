"""Which of a thread's checkpoints a prune, a rollback or a fork must keep."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from stepwell.graphs.private_api.checkpoints import delta_channels
from stepwell.runtime.checkpoints.records import Place, Record


class Lineage:
    def __init__(self, records: Iterable[Record]) -> None:
        self.records = {record.place: record for record in records}
        self._delta_channels: dict[str, set[str]] = defaultdict(set)
        for place, record in self.records.items():
            self._delta_channels[place.namespace] |= delta_channels(record.metadata)

    def ancestors(self, place: Place) -> Iterator[Record]:
        record = self.records[place]
        while record.parent_place in self.records:
            record = self.records[record.parent_place]
            yield record

    def latest(self, places: Collection[Place]) -> list[Place]:
        """For each namespace, the newest of `places` that has no child among them."""
        parents = {self.records[place].parent_place for place in places}
        leaves = sorted(place for place in places if place not in parents)
        return list({place.namespace: place for place in leaves}.values())

    def needed_by(self, place: Place) -> Iterator[Place]:
        """The ancestors whose snapshots and writes rebuild the `DeltaChannel`s at `place`."""
        missing = self.replayed_channels(place)
        for ancestor in self.ancestors(place):
            if not missing:
                return
            yield ancestor.place
            missing -= ancestor.values.keys()

    def state_at(self, root: Place, *, with_edits: bool) -> set[Place]:
        """A root checkpoint, those of the subgraphs that go on from it, and what they rest on.

        `with_edits` adds the checkpoints back to the last that a run wrote, whose steps a journal
        may name.
        """
        tips = [root]
        for ancestor in self.ancestors(root) if with_edits else ():
            if self.records[tips[-1]].metadata.get("source") != "update":
                break
            tips.append(ancestor.place)
        for place in self.latest(self.records):
            # A subgraph that remembers between calls has no step's id in its namespace.
            remembers = ":" not in place.namespace
            is_pending = self.records[place].metadata.get("parents", {}).get("") == root.id
            if place.namespace and (remembers or is_pending):
                tips.append(place)
        return {*tips, *(ancestor for tip in tips for ancestor in self.needed_by(tip))}

    def replayed_channels(self, place: Place) -> set[str]:
        record = self.records[place]
        unstored: set[str] = record.checkpoint["channel_versions"].keys() - record.values.keys()
        return unstored & self._delta_channels[place.namespace]

    def before(self, root: Place) -> set[Place]:
        """The ancestors of a root checkpoint, and the checkpoints of the subgraphs they ran."""
        ancestors = {ancestor.place for ancestor in self.ancestors(root)}

        def ran_before(record: Record) -> bool:
            origin = Place("", record.metadata.get("parents", {}).get("", ""))
            # Where a prune has removed the checkpoint that started it, only the clock can tell.
            return origin in ancestors if origin in self.records else record.place.id < root.id

        nested = (record for record in self.records.values() if record.place.namespace)
        return ancestors | {record.place for record in nested if ran_before(record)}
