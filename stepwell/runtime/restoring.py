"""After a restore: no run may go on by itself, since its journal may be behind what it did."""

from stepwell.db.database import Database
from stepwell.db.keys import Keyspace
from stepwell.runtime.fleet.registry import Fleet
from stepwell.runtime.schedules import schedules
from stepwell.runtime.scripts import script


async def hold_unfinished(database: Database, prefix: str) -> int:
    held = 0
    for tenant in await Fleet(database, prefix).tenants():
        keys = Keyspace.of_tenant(prefix, tenant)
        statuses = [keys.key("runs", "status", name) for name in ("queued", "running", "waiting")]
        unfinished = await database.execute("ZUNION", len(statuses), *statuses)
        # Among the due are cancelled runs whose worker had not yet let go.
        due = await database.execute("ZRANGE", keys.key("due"), 0, -1)
        for run in {*unfinished, *due}:
            await database.call(script("hold"), keys, run)
        await schedules.skip_missed(database, keys)
        held += len(unfinished)
    return held
