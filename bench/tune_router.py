"""Both routers of `stepwell tune router` on CLINC150.

    python -m bench.tune_router PATH/clinc150_full.json [lookups] [skills]

lookups: 50 of the 150 intents, drawn at random, each have a document of ten requests. Other
requests of those intents need it, and those of the other hundred need no lookup. Both kinds come
from the same ten domains, so a topic does not give them away.

skills: each intent is a skill with ten examples. Ten more requests of each are the data, with the
out-of-scope requests of the training and validation splits.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import stepwell
from bench.clinc import write_skills
from bench.tune_search import tune

EXAMPLES = 10
LOST_HIT_COSTS = (1, 10)


async def lookups(app, scratch, requests, _strangers):
    documented = random.Random(0).sample(sorted(requests), 50)
    documents = [{"id": it, "text": "\n".join(requests[it][:EXAMPLES])} for it in documented]
    await app.knowledge.ingest(documents, collection="faq")
    lines = [
        {"query": text, "sources": [intent] if intent in documented else []}
        for intent, texts in requests.items()
        for text in texts[EXAMPLES : 3 * EXAMPLES]
    ]
    reset = [sys.executable, "-m", "stepwell", "tune", "router", "--collection", "faq", "--reset"]
    for cost in LOST_HIT_COSTS:
        tune(scratch, "router", "--collection", "faq", "--lost-hit-cost", str(cost), lines=lines)
        subprocess.run(reset, cwd=scratch, check=True, stdout=subprocess.DEVNULL)


async def skills(app, scratch, requests, strangers):
    write_skills(Path(scratch, "library"), {it: texts[:EXAMPLES] for it, texts in requests.items()})
    await app.skills.publish(Path(scratch, "library"))
    lines = [
        {"request": text, "skill": intent}
        for intent, texts in requests.items()
        for text in texts[EXAMPLES : 2 * EXAMPLES]
    ]
    tune(scratch, "router", lines=lines + [{"request": it, "skill": None} for it in strangers])


async def measure(path, kinds, scratch):
    data, requests, draw = json.loads(path.read_text()), defaultdict(list), random.Random(0)
    for text, intent in draw.sample(data["train"], len(data["train"])):
        requests[intent].append(text)
    strangers = [text for text, _ in data["oos_train"] + data["oos_val"]]
    async with stepwell.connect(home=Path(scratch, ".stepwell"), idle_seconds=2) as app:
        for kind in kinds:
            await {"lookups": lookups, "skills": skills}[kind](app, scratch, requests, strangers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("kinds", nargs="*", default=["lookups", "skills"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        asyncio.run(measure(arguments.path, arguments.kinds, scratch))


if __name__ == "__main__":
    main()
