"""nDCG@10 on Cranfield, through the public client with default settings.

    python bench/cranfield.py FOLDER [--files]

FOLDER holds cran.all.1400.xml, cran.qry.xml and one file of judgments named cranqrel*, which
numbers the queries by their position.
"""

import argparse
import asyncio
import json
import math
import re
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import stepwell

RANKS = 10


def read(folder):
    abstracts = (folder / "cran.all.1400.xml").read_text()
    documents = dict(re.findall(r"<docno>\s*(\d+).*?<text>(.*?)</text>", abstracts, re.DOTALL))
    titles = re.findall(r"<title>(.*?)</title>", (folder / "cran.qry.xml").read_text(), re.DOTALL)
    relevant = defaultdict(set)
    for line in next(folder.glob("cranqrel*")).read_text().splitlines():
        query, _, document, grade = line.split()
        if int(grade) > 0:
            relevant[" ".join(titles[int(query) - 1].split())].add(document)
    return documents, relevant


def ndcg(ranked, relevant):
    gains = [1 / math.log2(rank + 2) for rank in range(RANKS)]
    found = sum(gain for gain, each in zip(gains, ranked, strict=False) if each in relevant)
    return found / sum(gains[: len(relevant)])


def as_files(documents, folder):
    folder.mkdir()
    for number, text in documents.items():
        (folder / f"{number}.txt").write_text(text)
    return folder


async def measure(folder, files, scratch):
    documents, relevant = read(folder)
    dicts = [{"id": number, "text": text} for number, text in documents.items()]
    given = as_files(documents, scratch / "documents") if files else dicts
    async with stepwell.connect(home=scratch / "home", idle_seconds=2) as app:
        await app.knowledge.list()  # Starts the service, outside the timing.
        started = time.perf_counter()
        report = await app.knowledge.ingest(given, collection="cranfield")
        ingested = time.perf_counter()
        again = await app.knowledge.ingest(given, collection="cranfield")
        repeated = time.perf_counter()
        scores, seconds = [], []
        for query, judged in relevant.items():
            asked = time.perf_counter()
            # A document may give several passages, so ask for enough to hold ten documents.
            passages = await app.knowledge.retrieve("cranfield", query, k=3 * RANKS)
            seconds.append(time.perf_counter() - asked)
            sources = [passage.source.removesuffix(".txt") for passage in passages]
            scores.append(
                [ndcg(dict.fromkeys(each), judged) for each in (sources, sources[:RANKS])]
            )
    return {
        "queries": len(scores),
        "ndcg@10": round(statistics.mean(score for score, _ in scores), 4),
        "ndcg@10 from ten passages": round(statistics.mean(score for _, score in scores), 4),
        "passages": report.embedded,
        "ingest seconds": round(ingested - started, 1),
        "passages embedded again": again.embedded,
        "ingest again seconds": round(repeated - ingested, 1),
        "median retrieve ms": round(1000 * statistics.median(seconds)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", action="store_true", help="ingest text files, not dicts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        result = asyncio.run(measure(arguments.folder, arguments.files, Path(scratch)))
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
