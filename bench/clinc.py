"""Routing on CLINC150, through `app.skills` with default settings and the embedded services.

    python bench/clinc.py PATH/clinc150_full.json [--split val|test]

Each intent is a skill whose description is its name in words. In-scope accuracy is the share of
in-scope requests that reach their own skill, and out-of-scope recall the share of the set's
out-of-scope requests that are declined. In `val` those are `oos_val` and `oos_train`.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from stepwell import connect

SIZES = (150, 3, 2, 1)
SMALL_LIBRARIES = 10
STRANGERS_PER_SMALL_LIBRARY = 100


def write_skills(folder, examples):
    for intent, texts in examples.items():
        skill = folder / intent
        skill.mkdir(parents=True)
        description = json.dumps(intent.replace("_", " "))
        (skill / "SKILL.md").write_text(f"---\nname: {intent}\ndescription: {description}\n---\n")
        (skill / "skill.toml").write_text(f"examples = {json.dumps(texts, ensure_ascii=False)}\n")


async def measure(home, examples, requests):
    """For each request, its label, the route and the seconds that routing took."""
    with tempfile.TemporaryDirectory() as folder:
        write_skills(Path(folder), examples)
        async with connect(home=home, prefix=Path(folder).name) as app:
            await app.skills.publish(folder)
            outcomes = []
            for text, label in requests:
                start = time.perf_counter()
                route = await app.skills.route(text)
                outcomes.append((label, route, time.perf_counter() - start))
            return outcomes


def rates(outcomes, threshold):
    inside, outside = [], []
    for label, route, _ in outcomes:
        best, score = next(iter(route.scores.items()))
        chosen = route.skill if threshold is None else best if score >= threshold else None
        if label == "oos":
            outside.append(chosen is None)
        else:
            inside.append(chosen == label)
    return f"{statistics.mean(inside):.3f} / {statistics.mean(outside):.3f}"


async def main(path, split, thresholds, skills):
    data = json.loads(path.read_text())
    train = defaultdict(list)
    for text, intent in data["train"]:
        train[intent].append(text)
    strangers = data["oos_test"] if split == "test" else data["oos_val"] + data["oos_train"]
    draw = random.Random(0)
    variants = {
        "10 examples, drawn at random": {i: draw.sample(texts, 10) for i, texts in train.items()},
        "10 examples, the first": {i: texts[:10] for i, texts in train.items()},
        "descriptions alone": {i: [] for i in train},
    }
    libraries = {150: [(list(train), strangers)]} | {
        size: [
            (draw.sample(list(train), size), draw.sample(strangers, STRANGERS_PER_SMALL_LIBRARY))
            for _ in range(SMALL_LIBRARIES)
        ]
        for size in SIZES[1:]
    }
    print("skills | texts | accuracy / recall | median ms", *thresholds, sep=" | ")
    with tempfile.TemporaryDirectory() as home:
        async with connect(home=home):  # Keeps Redis up between libraries.
            for size in skills:
                for variant, examples in variants.items():
                    outcomes = []
                    for intents, outside in libraries[size]:
                        requests = [row for row in data[split] if row[1] in intents] + outside
                        outcomes += await measure(home, {i: examples[i] for i in intents}, requests)
                    median = statistics.median(seconds for *_, seconds in outcomes) * 1000
                    others = (rates(outcomes, threshold) for threshold in thresholds)
                    row = (size, variant, rates(outcomes, None), f"{median:.1f}", *others)
                    print(*row, sep=" | ", flush=True)
        await stop_services(home)


async def stop_services(home):
    down = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "stepwell", "down", env=os.environ | {"STEPWELL_HOME": home}
    )
    await down.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--skills", type=int, nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--thresholds", type=float, nargs="*", default=[], help="others to show")
    asyncio.run(main(**vars(parser.parse_args())))
