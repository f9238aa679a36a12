"""What a run and a step cost Redis, for sizing it: `python -m bench.redis_cost`.

Runs of three steps and of ten go through one worker, with an fsync on every write. The difference
gives the cost of a step, and the rest is that of a run. The figures are Redis's own, from INFO and
MEMORY USAGE. State here is one number, so add the size of what your steps write.
"""

import argparse
import asyncio

from bench.deployment import Deployment
from bench.footprint import bytes_by_kind
from bench.load import drive, output_of
from bench.processes import Processes

SHORT, LONG = 3, 10
SKILLS = {SHORT: "waits", LONG: "steps"}


def counters(client):
    info, calls = client.info(), client.info("commandstats")
    scripts = [each for name, each in calls.items() if name.startswith("cmdstat_eval")]
    return {
        "CPU ms": 1000 * (info["used_cpu_user"] + info["used_cpu_sys"]),
        "ms in scripts": sum(each["usec"] for each in scripts) / 1000,
        "scripts": sum(each["calls"] for each in scripts),
        "bytes received": info["total_net_input_bytes"],
        "bytes sent": info["total_net_output_bytes"],
        "bytes to disk": info["aof_current_size"],
    }


async def cost_of_a_run(app, client, steps, runs, at_once):
    async def work(number):
        output = await output_of(app, SKILLS[steps], {"count": number, "seconds": 0})
        assert output == {"count": number + steps}, output

    await drive(work, at_once, times=at_once)
    held, before = bytes_by_kind(client).total(), counters(client)
    await drive(work, at_once, times=runs)
    spent = {name: value - before[name] for name, value in counters(client).items()}
    spent["bytes kept"] = bytes_by_kind(client).total() - held
    return {name: value / runs for name, value in spent.items()}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="of each length")
    parser.add_argument("--at-once", type=int, default=32)
    options = parser.parse_args()
    with Processes() as processes:
        deployment = Deployment(processes, *SKILLS.values())
        deployment.start_worker()
        client = deployment.redis()
        client.config_set("auto-aof-rewrite-percentage", 0)  # A rewrite would shrink the log.
        async with deployment.connect() as app:
            short, long = [
                await cost_of_a_run(app, client, steps, options.runs, options.at_once)
                for steps in (SHORT, LONG)
            ]
    print(f"{'':16} {'each run':>10} {'each step':>10} {f'{LONG} steps':>10}")
    for name, whole in long.items():
        step, digits = (whole - short[name]) / (LONG - SHORT), 0 if "bytes" in name else 3
        figures = (f"{value:10,.{digits}f}" for value in (whole - LONG * step, step, whole))
        print(f"{name:16}", *figures)
    print(
        f"One core of Redis would carry {1000 / long['CPU ms']:,.0f} runs of {LONG} steps a second."
    )


if __name__ == "__main__":
    asyncio.run(main())
