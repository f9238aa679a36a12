"""One worker against four, on steps that wait: `python -m bench.scale_out`.

A run is three steps that each sleep, as for a model's reply. Callers keep twice as many runs
submitted as the workers have seats. Only a window between the load's start and its end counts.
The shorter the wait, the sooner this machine's cores are the limit, so their use is shown too.
"""

import argparse
import asyncio
import time
from contextlib import AsyncExitStack

import psutil

from bench.deployment import Deployment
from bench.load import drive, output_of, print_speedup
from bench.processes import Processes

TARGET, WORKERS = 3.5, 4
SEATS, STEPS = 32, 3


async def measure(app, workers, wait, window):
    """Runs a second, and the share of all cores that was in use."""
    endings, length = [], STEPS * wait

    async def work(number):
        # The callers start spread over one run's length, or all runs would end in waves.
        if (turn := next(first_calls, None)) is not None:
            await asyncio.sleep(length * turn / (SEATS * workers))
        output = await output_of(app, "waits", {"count": number, "seconds": wait})
        assert output == {"count": number + STEPS}, output
        endings.append(time.perf_counter())

    callers = 2 * SEATS * workers
    first_calls = iter(range(callers))
    # A whole number of lengths, so that what is left of the waves favours neither side.
    window = max(1, round(window / length)) * length
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(drive(work, callers, seconds=2 * length + window))
        await asyncio.sleep(2 * length)
        psutil.cpu_percent()
        opened = time.perf_counter()
        await asyncio.sleep(window)
        busy, closed = psutil.cpu_percent(), time.perf_counter()
    return sum(opened < ended <= closed for ended in endings) / (closed - opened), busy


async def deployed(cleanup, workers):
    deployment = Deployment(cleanup.enter_context(Processes()), "waits")
    app = await cleanup.enter_async_context(deployment.connect())
    await deployment.start_workers(app, workers)
    await measure(app, workers, 0.2, 0)  # Every worker loads the skill.
    return app


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wait", type=float, default=1, help="the seconds that a step sleeps")
    parser.add_argument("--seconds", type=float, default=9, help="the window that counts")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    async with AsyncExitStack() as cleanup:
        apps = {workers: await deployed(cleanup, workers) for workers in (1, WORKERS)}
        for _ in range(options.rounds):
            rates = {}
            for workers, app in apps.items():
                rates[workers], busy = await measure(app, workers, options.wait, options.seconds)
                ideal = workers * SEATS / (STEPS * options.wait)
                print(
                    f"workers {workers}  {rates[workers]:6.1f} runs a second, "
                    f"{rates[workers] / ideal:4.0%} of the ideal  cores {busy:3.0f}% busy",
                    flush=True,
                )
            ratios.append(rates[WORKERS] / rates[1])
    print_speedup(f"{WORKERS} workers", ratios, TARGET)


if __name__ == "__main__":
    asyncio.run(main())
