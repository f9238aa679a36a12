"""The time of a recall, embedding included, as memories grow from 10,000 to 100,000.

    python bench/recall_scale.py [--memories 100000] [--users 1000]

Each user has generated turns and, one in twenty, keyed facts. The users are the same at both
sizes, so each has ten times as much at the second. Recall is also timed during the loading,
and while documents are ingested.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta

import stepwell

WHO = ["I", "My sister", "Our team", "My neighbour", "The landlord", "My doctor", "An old friend"]
DID = ["bought", "repaired", "lost", "painted", "sold", "borrowed", "cleaned", "photographed"]
WHAT = ["a bicycle", "the piano", "a telescope", "the kayak", "a laptop", "the tent", "a guitar"]
WHERE = ["Lisbon", "Osaka", "Nairobi", "Denver", "Tallinn", "Quito", "Perth", "Leeds", "Hanoi"]
QUERIES, DOCUMENTS = 300, 500
FIRST_DAY = datetime(2025, 1, 1, tzinfo=UTC)

chance = random.Random(0)


def sentence(number):
    who, did, what, where = map(chance.choice, (WHO, DID, WHAT, WHERE))
    return f"{who} {did} {what} in {where} for {number} euros."


async def load(app, users, numbers):
    waiting = iter(users)

    async def one_user_after_another():
        for user in waiting:
            turns = []
            for n in numbers:
                if n % 20 == 0:
                    await app.memory.remember(sentence(n), user=user, key=f"fact-{n % 60}")
                else:
                    at = FIRST_DAY + timedelta(days=n // 20, minutes=n)
                    speaker = ("user", "assistant")[n % 2]
                    turns.append({"speaker": speaker, "text": sentence(n), "at": at})
            await app.memory.remember_turns(turns, user=user, conversation="chat")

    await asyncio.gather(one_user_after_another(), one_user_after_another())


async def timed_recall(app, users):
    query = f"Who {chance.choice(DID)} {chance.choice(WHAT)} in {chance.choice(WHERE)}?"
    start = time.perf_counter()
    found = await app.memory.recall(query, user=chance.choice(users))
    elapsed = time.perf_counter() - start
    assert found, "every user has memories"
    return elapsed * 1000


def summary(times):
    percentiles = statistics.quantiles(times, n=20)
    return {
        "median_ms": round(statistics.median(times), 1),
        "p95_ms": round(percentiles[-1], 1),
        "system_load": round(os.getloadavg()[0], 1),
    }


async def recall_during(job, app, users):
    """The times of recalls while `job` runs, and the seconds that it takes."""
    start, times, running = time.perf_counter(), [], asyncio.create_task(job)
    while not running.done():
        times.append(await timed_recall(app, users))
        await asyncio.sleep(0.1)
    await running
    return summary(times) | {"job_seconds": round(time.perf_counter() - start)}


async def recall_at_rest(app, users):
    return summary([await timed_recall(app, users) for _ in range(QUERIES)])


async def measure(memories, user_count):
    users, each = [f"user-{n}" for n in range(user_count)], memories // user_count
    documents = [
        {"id": f"report-{n}", "text": " ".join(map(sentence, range(n, n + 30)))}
        for n in range(DOCUMENTS)
    ]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        async with stepwell.connect(home=home, idle_seconds=1) as app:
            await load(app, users, range(each // 10))
            small = await recall_at_rest(app, users)
            loading = await recall_during(load(app, users, range(each // 10, each)), app, users)
            large = await recall_at_rest(app, users)
            ingesting = await recall_during(app.knowledge.ingest(documents, "reports"), app, users)
    return {
        f"at_{memories // 10}": small,
        f"at_{memories}": large,
        "ratio": round(large["median_ms"] / small["median_ms"], 2),
        "while_loading": loading,
        "while_ingesting": ingesting,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--memories", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=1_000)
    arguments = parser.parse_args()
    print(json.dumps(asyncio.run(measure(arguments.memories, arguments.users))))
