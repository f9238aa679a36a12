"""Programs that Stepwell needs: the machine's own, or else conda-forge's."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from stepwell.embedded import locks


def on_path(name: str, oldest: tuple[int, int]) -> str | None:
    """The program, if `--version` says that it is new enough."""
    if (program := shutil.which(name)) is None:
        return None
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"(\d+)\.(\d+)", banner)
    is_usable = found and tuple(map(int, found.groups())) >= oldest
    return str(Path(program).absolute()) if is_usable else None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "stepwell"


def fetched(package: str, folder: str, name: str) -> str:
    """The package's program `name`, which the first call installs in the user's cache."""
    cache = cache_folder()
    prefix = cache / folder
    program, complete = prefix / "bin" / name, prefix / "complete"
    if not (complete.exists() and program.exists()):
        cache.mkdir(parents=True, exist_ok=True)
        with locks.acquire(cache / f"{folder}.lock"):
            if not (complete.exists() and program.exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                install(package, prefix, cache / "downloads")
                complete.touch()
    return str(program)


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
