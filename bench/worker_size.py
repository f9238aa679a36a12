"""Whether a worker grows as it works: `python -m bench.worker_size`.

One worker takes runs of ten steps, 32 at once, and its resident memory is read after each tenth.
"""

import argparse
import asyncio
from functools import partial

import psutil

from bench.deployment import Deployment, in_memory
from bench.load import against, count_through, drive
from bench.processes import Processes

TARGET_MEGABYTES = 250
READINGS = 10


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    batch = max(1, parser.parse_args().runs // READINGS)
    with Processes() as processes:
        deployment = Deployment(processes, "steps", **in_memory(processes))
        worker, sizes = psutil.Process(deployment.start_worker().pid), []
        async with deployment.connect() as app:
            for reading in range(1, READINGS + 1):
                await drive(partial(count_through, app, "steps"), 32, times=batch)
                family = [worker, *worker.children(recursive=True)]
                sizes.append(sum(each.memory_info().rss for each in family) / 1e6)
                print(f"{reading * batch:7,} runs {sizes[-1]:6.1f} MB", flush=True)
    half = READINGS // 2
    late_growth = (sizes[-1] - sizes[half - 1]) * 1e6 / (half * batch)
    print(f"At most {max(sizes):.1f} MB {against(max(sizes), most=TARGET_MEGABYTES)}")
    print(
        f"The last reading is {sizes[-1] / sizes[0]:.3f} times the first. "
        f"Over the second half it grew by {late_growth:.0f} bytes a run."
    )


if __name__ == "__main__":
    asyncio.run(main())
