"""Load from callers that each await one run before the next. The peers' Python imports it too."""

import asyncio
import itertools
import math
import statistics
import time

STEPS = 10
_numbers = itertools.count()


async def drive(work, at_once, *, seconds=math.inf, times=math.inf):
    """Each call's seconds, and those of the whole, which lasts until the last call has ended.

    `work` gets a number that no other call had. Every caller makes one call, if `times` allows.
    """
    began, latencies, tickets = time.perf_counter(), [], itertools.count()

    async def caller():
        while next(tickets) < times:
            started = time.perf_counter()
            await work(next(_numbers))
            latencies.append(time.perf_counter() - started)
            if time.perf_counter() - began >= seconds:
                break

    await asyncio.gather(*(caller() for _ in range(at_once)))
    return latencies, time.perf_counter() - began


async def output_of(app, skill, input, **options):
    run = await app.runs.wait((await app.runs.submit(skill, input, **options)).id, timeout=120)
    assert run.status == "succeeded", (run.status, run.error)
    return run.output


async def count_through(app, skill, number, steps=STEPS):
    output = await output_of(app, skill, {"count": number})
    assert output == {"count": number + steps}, output


def against(figure, *, least=-math.inf, most=math.inf):
    wanted = f"at most {most:g}" if most < math.inf else f"at least {least:g}"
    return f"({'meets' if least <= figure <= most else 'MISSES'} the target of {wanted})"


def print_speedup(subject, ratios, least):
    """`ratios` has one for each round."""
    ratio = statistics.median(ratios)
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{subject} give {ratio:.2f} times one {spread} {against(ratio, least=least)}")


def print_slowdowns(small, large, most):
    """Each has the seconds that every operation took, in a deployment of that size."""
    for name in small:
        few, many = (statistics.median(each[name]) * 1000 for each in (small, large))
        print(
            f"{name:22} median {few:6.2f} ms, then {many:6.2f} ms: {many / few:.2f} times "
            f"{against(many / few, most=most)}"
        )
