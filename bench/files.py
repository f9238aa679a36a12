"""The memory that a large file takes, and what a small change stores. See files.md.

It needs Linux.
"""

import argparse
import asyncio
import hashlib
import os
import re
import secrets
import time
from pathlib import Path

import httpx

from bench.deployment import Deployment
from bench.processes import PATIENCE, Processes

MB = 1_000_000
MOST_GROWTH_MB = 100
SMALL_FILES = 2000


class Growth:
    """How far a process's resident memory has risen above what it is now, by the kernel's peak."""

    def __init__(self, process):
        self._folder = Path("/proc", str(process.pid))
        self._start = self._read("VmRSS")
        (self._folder / "clear_refs").write_text("5")  # Forget the peak so far.

    @property
    def megabytes(self):
        return (self._read("VmHWM") - self._start) / MB

    def _read(self, field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", (self._folder / "status").read_text())[1])


async def rewrite(app, thread, path, **options):
    run = await app.runs.submit("files", {"path": path}, thread=thread, user="local", **options)
    run = await app.runs.wait(run.id, PATIENCE)
    assert run.status == "succeeded", run.error


async def round_trip(app, http, thread, chunks, chunk_bytes):
    """Gives the seconds of the upload, the run and the download."""
    expected, received = hashlib.sha256(), hashlib.sha256()
    address = f"/v1/threads/{thread}/files/data.bin"

    async def content():
        for _ in range(chunks):
            yield (chunk := os.urandom(chunk_bytes))
            expected.update(chunk[::-1])

    start = time.perf_counter()
    (await http.put(address, content=content())).raise_for_status()
    uploaded = time.perf_counter()
    await rewrite(app, thread, "data.bin")
    rewritten = time.perf_counter()
    async with http.stream("GET", address) as reply:
        async for chunk in reply.aiter_bytes():
            received.update(chunk)
    assert received.digest() == expected.digest()
    return uploaded - start, rewritten - uploaded, time.perf_counter() - rewritten


def stored(blobs):
    """With its inode and time, so that a blob which is written again counts too."""
    found = ((path, path.stat()) for path in blobs.glob("*/*"))
    return {(path, it.st_ino, it.st_mtime_ns): it.st_size for path, it in found}


async def small_change(app, deployment, blobs):
    """Gives the sizes of the new blobs, the bytes added to the thread's log, and the seconds."""
    files = {f"{number % 40}/{number}.txt": os.urandom(1000) for number in range(SMALL_FILES)}
    await rewrite(app, "many", "0/0.txt", files=files)
    with deployment.redis() as redis:
        [log] = [it for it in redis.keys("*many*files") if redis.type(it) == "list"]
        length, before, start = redis.llen(log), stored(blobs), time.perf_counter()
        await rewrite(app, "many", "1/1.txt")
        seconds = time.perf_counter() - start
        changes = redis.execute_command("LRANGE", log, length, -1, NEVER_DECODE=True)
    assert await app.files.get("many", "1/1.txt") == files["1/1.txt"][::-1]
    new = [size for blob, size in stored(blobs).items() if blob not in before]
    return new, sum(map(len, changes)), seconds


async def measure(megabytes, **settings):
    """Gives a row of each table, and whether all is within its bounds."""
    with Processes() as processes:
        (blobs := processes.folder / "blobs").mkdir()
        deployment = Deployment(processes, "files", blob_url=str(blobs), **settings)
        worker, url = deployment.start_worker(), deployment.start_server()
        http = httpx.AsyncClient(base_url=url, timeout=PATIENCE, trust_env=False)
        async with deployment.connect() as app, http:
            await round_trip(app, http, "first", 1, 100)  # So that imports do not count.
            growths = Growth(deployment.server), Growth(worker)
            times = await round_trip(app, http, "large", megabytes, MB)
            grown = [growth.megabytes for growth in growths]
            new, logged, seconds = await small_change(app, deployment, blobs)
    large = [*(f"{it:.0f} MB" for it in grown), *(f"{it:.1f} s" for it in times)]
    small = [str(len(new)), f"{sum(new):,}", f"{logged:,}", f"{seconds:.1f} s"]
    return large, small, max(grown) < MOST_GROWTH_MB and len(new) == 1


async def main(megabytes):
    results = {
        "Off": await measure(megabytes),
        "On": await measure(megabytes, encryption_key=secrets.token_hex(16)),
    }
    tables = (
        ["Server's growth", "Worker's growth", "Upload", "Run", "Download"],
        ["Blobs written", "Their bytes", "Bytes added to the listing in Redis", "Run"],
    )
    for at, columns in enumerate(tables):
        print(f"| Encryption | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
        for name, result in results.items():
            print(f"| {name} | {' | '.join(result[at])} |")
        print()
    print(f"Load average: {os.getloadavg()[0]:.1f}")
    if not all(is_within_bounds for *_, is_within_bounds in results.values()):
        raise SystemExit(f"A process grew by {MOST_GROWTH_MB} MB, or a change stored other files.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    asyncio.run(main(parser.parse_args().megabytes))
