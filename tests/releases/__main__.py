"""Record the public surface, and a store, for the version in pyproject.toml."""

import asyncio
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.releases.store.writing import write_store
from tests.releases.surface import changelog, listing
from tests.releases.surface.product import current_surface
from tests.releases.versions import RECORDS, STORE, SURFACE, this_version
from tests.support.memory_service import MemoryService
from tests.support.redis_server import RedisServer


def record_surface(scratch, folder):
    with RedisServer(scratch) as redis, MemoryService(scratch / "memory") as memory:
        now = asyncio.run(current_surface(scratch, redis.url, memory.url))
    listing.record(folder, now, changelog.read())
    print(f"Wrote {folder / SURFACE}.")


def record_store(scratch, folder):
    if (folder / STORE).exists():  # Written again, it would no longer be what that release wrote.
        print(f"Kept {folder / STORE}. If {folder.name} is not released, delete it for a new one.")
        return
    asyncio.run(write_store(scratch, folder))
    print(f"Wrote {folder / STORE} ({(folder / STORE).stat().st_size:,} bytes).")


def main():
    # Neither variables nor a .env may lead to a deployment of the maintainer's own.
    for name in list(os.environ):
        if name.startswith(("STEPWELL_", "OTEL_")):
            del os.environ[name]
    for record in (record_surface, record_store):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            try:
                record(Path(scratch), RECORDS / this_version())
            except listing.BrokenPromiseError as error:
                sys.exit(f"Nothing was recorded. {error}")


if __name__ == "__main__":
    main()
