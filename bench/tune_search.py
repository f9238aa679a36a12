"""`stepwell tune embedder` and `reranker` on Cranfield's judged queries, with default settings.

    python -m bench.tune_search FOLDER [embedder] [reranker]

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


def tune(scratch, *arguments, lines):
    """Runs the command on the services under `scratch`. It prints its verdict as JSON."""
    Path(scratch, "data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = ["tune", *arguments, "--data", "data.jsonl", "--json"]
    subprocess.run([sys.executable, "-m", "stepwell", *command], cwd=scratch)


async def measure(folder, kinds, scratch):
    documents, relevant = read(folder)
    pairs = [{"query": query, "sources": sorted(right)} for query, right in relevant.items()]
    async with stepwell.connect(home=Path(scratch, ".stepwell"), idle_seconds=2) as app:
        dicts = [{"id": number, "text": text} for number, text in documents.items()]
        await app.knowledge.ingest(dicts, collection="cranfield")
        for kind in kinds:
            tune(scratch, kind, "--collection", "cranfield", "--out", kind, lines=pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("kinds", nargs="*", default=["embedder", "reranker"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        asyncio.run(measure(arguments.folder, arguments.kinds, scratch))


if __name__ == "__main__":
    main()
