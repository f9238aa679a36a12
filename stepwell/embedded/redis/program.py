"""Finding a Redis server to run, or fetching one."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from stepwell.core.errors import UnavailableError
from stepwell.embedded import locks

OLDEST_VERSION = (7, 0)
_PACKAGE = "redis-server >=8,<9"


def find_redis() -> str:
    """`redis-server` or `valkey-server` on PATH, or else conda-forge's in the user's cache."""
    for name in ("redis-server", "valkey-server"):
        if (program := shutil.which(name)) and _version(program) >= OLDEST_VERSION:
            return str(Path(program).absolute())
    return str(_fetched())


def _version(program: str) -> tuple[int, ...]:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    found = re.search(rb"v=(\d+)\.(\d+)", banner)
    return tuple(map(int, found.groups())) if found else ()


def _fetched() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "stepwell"
    prefix = cache / "redis"
    program, complete = prefix / "bin" / "redis-server", prefix / "complete"
    if complete.exists() and program.exists():
        return program
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with locks.acquire(cache / "redis.lock"):
            if not (complete.exists() and program.exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                install(_PACKAGE, prefix, cache / "downloads")
                complete.touch()
    except Exception as error:  # py-rattler's errors share no narrower base.
        raise UnavailableError(
            "No Redis or Valkey of version 7.0 or later is on PATH, and fetching conda-forge's "
            f"into {cache} failed: {error}.",
            "Install redis-server, or set STEPWELL_REDIS_URL.",
        ) from error
    return program


def install(package: str, prefix: Path, downloads: Path) -> None:
    """Install a package of conda-forge, and what it needs, into `prefix`."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [package],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, downloads / "packages", show_progress=False)

    # In a thread of its own, because the caller's may already run an event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, fetch()).result()
