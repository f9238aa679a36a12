"""`stepwell tune embedder` and `reranker` on Cranfield's judged queries, with default settings.

    python -m bench.tune_search FOLDER [embedder] [reranker] [--train-on N]

FOLDER is that of bench/cranfield.py. Each is scored against the default retrieval.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import stepwell
from bench.cranfield import read
from stepwell.improve.tuning.split import is_held_out


def tune(scratch, *arguments, lines):
    """Runs the command on the services under `scratch`. It prints its verdict as JSON."""
    Path(scratch, "data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = ["tune", *arguments, "--data", "data.jsonl", "--json"]
    subprocess.run([sys.executable, "-m", "stepwell", *command], cwd=scratch)


async def measure(folder, kinds, train_on, scratch):
    documents, relevant = read(folder)
    pairs = [{"query": query, "sources": sorted(right)} for query, right in relevant.items()]
    unused = [pair for pair in pairs if not is_held_out(pair["query"])][train_on:]
    pairs = [pair for pair in pairs if pair not in unused]
    async with stepwell.connect(home=Path(scratch, ".stepwell"), idle_seconds=2) as app:
        dicts = [{"id": number, "text": text} for number, text in documents.items()]
        await app.knowledge.ingest(dicts, collection="cranfield")
        for kind in kinds:
            tune(scratch, kind, "--collection", "cranfield", "--out", kind, lines=pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("kinds", nargs="*", default=["embedder", "reranker"])
    parser.add_argument("--train-on", type=int, default=sys.maxsize, help="at most so many queries")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        asyncio.run(measure(arguments.folder, arguments.kinds, arguments.train_on, scratch))


if __name__ == "__main__":
    main()
