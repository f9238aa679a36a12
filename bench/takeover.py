"""How long a run stands still after its worker is killed: `python -m bench.takeover`.

The time runs from the SIGKILL until the interrupted step begins again on a second worker, which
has yet to load the skill. The kills are spread evenly over the time between two lease renewals.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from stepwell.config.settings import Settings
from stepwell.runtime.worker.leases import RENEWALS_A_LEASE
from tests.support.deployment import Cluster, tenant_of, until
from tests.support.redis_server import RedisServer

TARGET = 1.5


async def take_over(folder, redis, lease, phase):
    cluster = Cluster(folder, redis_url=redis.url, lease_seconds=lease)
    try:
        async with tenant_of(cluster) as stack:

            async def both_are_up():
                return len(await stack.backend.fleet.workers()) == 2

            cluster.worker(), cluster.worker()
            await until(both_are_up)
            run = await stack.submit("async def work(state): await gate()")
            holder = await stack.worker_at("gate")
            await asyncio.sleep((1 + phase) * lease / RENEWALS_A_LEASE)
            killed = time.monotonic()
            holder.kill()
            await stack.marked("gate", times=2)
            seconds = time.monotonic() - killed
            stack.open()
            assert (await stack.wait(run)).status == "succeeded"
            return seconds
    finally:
        cluster.close()


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Settings.model_fields["lease_seconds"].default
    parser.add_argument("--leases", type=float, nargs="+", default=[default, 2, 1])
    parser.add_argument("--kills", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        for lease in options.leases:
            ratios = [
                await take_over(Path(folder), redis, lease, kill / options.kills) / lease
                for kill in range(options.kills)
            ]
            print(
                f"lease {lease:4g} s  takeover in leases: least {min(ratios):.2f}, "
                f"median {statistics.median(ratios):.2f}, most {max(ratios):.2f} "
                f"({'within' if max(ratios) <= TARGET else 'PAST'} the target of {TARGET})",
                flush=True,
            )


if __name__ == "__main__":
    asyncio.run(main())
