"""`--processes 2` against `--processes 1`, on steps that compute: `python -m bench.cores`."""

import argparse
import asyncio
import os
from contextlib import AsyncExitStack

from bench.deployment import Deployment
from bench.load import drive, output_of, print_speedup
from bench.processes import Processes

TARGET, CORES = 1.6, 2
AT_ONCE, STEPS = 8, 3


async def measure(app, processes, seconds):
    """Runs a second, and the cores that the workers used."""

    async def work(number):
        output = await output_of(app, "computes", {"count": number, "squares": 0})
        assert output["count"] == number + STEPS, output

    before = processes.cpu_seconds()["worker"]
    latencies, took = await drive(work, AT_ONCE, seconds=seconds)
    return len(latencies) / took, (processes.cpu_seconds()["worker"] - before) / took


async def deployed(cleanup, count):
    processes = cleanup.enter_context(Processes())
    deployment = Deployment(processes, "computes")
    app = await cleanup.enter_async_context(deployment.connect())
    deployment.start_worker("--processes", count)
    await deployment.wait_for_workers(app, count)
    await measure(app, processes, 2)  # Every worker loads the skill.
    return app, processes


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="the length of a turn")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # Every process that starts from here inherits it.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    ratios = []
    async with AsyncExitStack() as cleanup:
        deployments = {count: await deployed(cleanup, count) for count in (1, CORES)}
        for _ in range(options.rounds):
            rates = {}
            for count, (app, processes) in deployments.items():
                rates[count], cores = await measure(app, processes, options.seconds)
                print(f"processes {count}  {rates[count]:5.1f} runs a second on {cores:.2f} cores")
            ratios.append(rates[CORES] / rates[1])
    print_speedup(f"{CORES} processes", ratios, TARGET)


if __name__ == "__main__":
    asyncio.run(main())
