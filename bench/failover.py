"""What a Sentinel failover costs under load: `python -m bench.failover`.

Runs of three effects arrive at a steady rate for two workers, and a primary with replicas is
killed. With a lag, the replicas get none of its writes for that long first. Each effect leaves a
line in a file, and every run whose submit was acknowledged is looked up at the end.
"""

import argparse
import asyncio
import itertools
import statistics
import time
from collections import Counter

import stepwell
from bench.deployment import DURABLE, Deployment
from bench.load import drive
from bench.processes import Processes
from tests.support.redis_groups import RedisSentinel, cut_links, mend_links

WORKERS, EFFECTS = 2, 3
SECONDS_BEFORE, SECONDS_AFTER, PATIENCE = 3, 3, 40


class Callers:
    """What Stepwell told them, to hold against what it has afterwards."""

    def __init__(self, app, ledger):
        self._runs, self._ledger = app.runs, ledger
        self.acknowledged, self.refusals = {}, Counter()
        self.spans = []  # When each run that was seen to succeed was submitted, and when it ended.

    async def order(self, number):
        order = {"ledger": str(self._ledger), "order": number, "count": 0}
        submitted = time.perf_counter()
        try:
            run = await self._runs.submit("ledger", order)
            self.acknowledged[number] = run.id
            if (await self._runs.wait(run.id, PATIENCE)).status == "succeeded":
                self.spans.append((submitted, time.perf_counter()))
        except stepwell.StepwellError as error:
            self.refusals[type(error).__name__] += 1

    async def order_steadily(self, rate, until):
        """Gives the time of the last order, once every caller has its answer."""
        began = time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            # Negative, to stay apart from the numbers of the warm-up.
            for count in itertools.takewhile(lambda _: not until.done(), itertools.count(1)):
                tasks.create_task(self.order(-count))
                await asyncio.sleep(began + count / rate - time.perf_counter())
            return time.perf_counter()

    async def audit(self):
        """The ledger is read last: a run that was set back repeats its effects a lease later."""
        fates = await asyncio.gather(*map(self._fate, self.acknowledged.values()))
        made = Counter(self._ledger.read_text().splitlines())
        for number, fate in zip(self.acknowledged, fates, strict=True):
            is_whole = all(made[f"{number} {part}"] for part in range(EFFECTS))
            assert is_whole or fate != "succeeded", f"order {number} lacks an effect"
        return Counter(fates), made.total() - len(made)

    async def _fate(self, run_id):
        try:
            run = await self._runs.wait(run_id, PATIENCE)
        except stepwell.NotFoundError:
            return "lost"
        except TimeoutError:
            return "stuck"
        return run.questions[0].kind if run.questions else run.status


async def fail_over(group, lag, callers):
    await asyncio.sleep(SECONDS_BEFORE)
    if lag:
        cut_links(group.primary, group.replicas)
        await asyncio.sleep(lag)
    group.primary.kill()
    mend_links(group.replicas)
    killed = time.perf_counter()
    while not any(submitted > killed for submitted, _ in callers.spans):
        assert time.perf_counter() < killed + PATIENCE, "no run succeeded after the failover"
        await asyncio.sleep(0.1)
    await asyncio.sleep(SECONDS_AFTER)


async def measure(replicas, lag, rate, settings):
    with (
        Processes() as processes,
        RedisSentinel(processes.folder, *DURABLE, replicas=replicas) as group,
    ):
        deployment = Deployment(processes, "ledger", redis_url=group.url, **settings)
        async with deployment.connect() as app:
            await deployment.start_workers(app, WORKERS)
            callers = Callers(app, processes.folder / "ledger")
            await drive(callers.order, 8, seconds=2)
            callers.spans.clear()
            began, fault = time.perf_counter(), asyncio.create_task(fail_over(group, lag, callers))
            stopped = await callers.order_steadily(rate, until=fault)
            await fault
            fates, repeated = await callers.audit()
    endings = [began, *(ended for _, ended in callers.spans if ended < stopped)]
    pause = max(later - earlier for earlier, later in itertools.pairwise(endings))
    usual = [end - start for start, end in callers.spans if end < began + SECONDS_BEFORE]
    assert usual, "this machine cannot keep up: lower --rate"
    print(
        f"replicas {replicas}, lag {lag:g} s: no run ended for {pause:.2f} s. A run took a median "
        f"of {statistics.median(usual):.2f} s before, and at most "
        f"{max(end - start for start, end in callers.spans):.1f} s\n"
        f"    of {fates.total()} acknowledged runs {fates.pop('lost', 0)} lost, "
        f"{_listed(fates)}; effects repeated: {repeated}; "
        f"callers' errors: {_listed(callers.refusals)}",
        flush=True,
    )


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, nargs="+", default=[2, 1], help="of the primary")
    parser.add_argument("--wait-for", type=int, help="STEPWELL_REDIS_REPLICAS, if not the default")
    parser.add_argument("--lags", type=float, nargs="+", default=[0, 1], help="seconds, below 5")
    parser.add_argument("--rate", type=float, default=25, help="runs a second")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    settings = {} if options.wait_for is None else {"redis_replicas": options.wait_for}
    for _, replicas, lag in itertools.product(
        range(options.rounds), options.replicas, options.lags
    ):
        await measure(replicas, lag, options.rate, settings)


if __name__ == "__main__":
    asyncio.run(main())
