"""After a restore: no run may go on by itself, since its journal may be behind what it did."""

from stepwell.db.database import Database, Partition
from stepwell.db.keys import Keyspace
from stepwell.runtime.fleet.registry import Fleet
from stepwell.runtime.runs import control
from stepwell.runtime.schedules import schedules


async def hold_unfinished(database: Database, prefix: str) -> int:
    held = 0
    for tenant in await Fleet(database, prefix).tenants():
        keys = Keyspace.of_tenant(prefix, tenant)
        statuses = [keys.key("runs", "status", name) for name in ("queued", "running", "waiting")]
        unfinished = await database.execute("ZUNION", len(statuses), *statuses)
        # Among the due are cancelled runs whose worker had not yet let go.
        due = await database.execute("ZRANGE", keys.key("due"), 0, -1)
        partition = Partition(database, keys)
        for run in {*unfinished, *due}:
            await control.hold(partition, run.decode())
        await schedules.skip_missed(partition)
        held += len(unfinished)
    return held
