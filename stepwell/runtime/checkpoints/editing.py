"""Copying and removing parts of a thread's history."""

from collections.abc import Collection

from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.runtime.checkpoints.records import Place
from stepwell.runtime.checkpoints.thread import Thread


async def copy(thread: Thread, target: str) -> None:
    lineage = await thread.lineage()
    await thread.copy(target, lineage, lineage.records)


async def fork(thread: Thread, checkpoint_id: str, target: str) -> None:
    lineage = await thread.lineage()
    root = Place("", checkpoint_id)
    if root not in lineage.records:
        raise NotFoundError(
            f"Thread '{thread.id}' has no checkpoint '{checkpoint_id}' outside its subgraphs.",
            "Choose one from the thread's history.",
        )
    await thread.copy(target, lineage, lineage.before(root) | {root}, bare=root)


async def prune(thread: Thread, strategy: str) -> None:
    if strategy not in ("keep_latest", "delete"):
        raise InvalidInputError(
            f"'{strategy}' is no way to prune.", "Use 'keep_latest' or 'delete'."
        )
    lineage = await thread.lineage()
    latest = lineage.latest(lineage.records) if strategy == "keep_latest" else []
    needed = {ancestor for place in latest for ancestor in lineage.needed_by(place)}
    newest = max((place.id for place in latest), default=None)
    abandoned = {place for place in await thread.orphans() if newest is None or place.id < newest}
    await thread.remove(lineage, (lineage.records.keys() - latest - needed) | abandoned)
    await thread.prune_files()


async def drop_history(thread: Thread, *, has_journals: bool) -> None:
    """Keep only what the next run starts from. Unlike `prune`, it drops finished subgraphs."""
    lineage = await thread.lineage()
    if found := await thread.read("", None):
        kept = lineage.state_at(found[0].place, with_edits=has_journals)
        stored = lineage.records.keys() | (await thread.orphans()).keys()
        await thread.remove(lineage, stored - kept)
    await thread.prune_files()


async def delete_runs(thread: Thread, runs: Collection[str]) -> None:
    def chosen(run: object) -> bool:
        return run is not None and str(run) in runs

    lineage = await thread.lineage()
    records = lineage.records
    doomed = {place for place in records if chosen(records[place].metadata.get("run_id"))}
    kept = [record for place, record in records.items() if place not in doomed]
    for record in kept:
        if record.parent_place in doomed and (channels := lineage.replayed_channels(record.place)):
            raise ConflictError(
                f"A later run on thread '{thread.id}' rebuilds '{min(channels)}', a DeltaChannel, "
                "from the run to delete.",
                "Delete the later runs too, or the whole thread.",
            )
    # A run's first writes can sit on the last checkpoint of the run before it.
    strays = [
        (record.place, n)
        for record in kept
        for n, batch in record.batches.items()
        if chosen(batch.run)
    ]
    for place, batches in (await thread.orphans()).items():
        if all(chosen(batch.run) for batch in batches):
            doomed.add(place)
    await thread.roll_back_files(runs)
    await thread.remove(lineage, doomed, strays)
