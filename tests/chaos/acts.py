"""Acting on the outside world, with no import of Stepwell."""

import asyncio
import os
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from random import Random

from tests.chaos.ledger import note


@contextmanager
def calling(name):
    call = uuid.uuid4().hex
    note("called", name, call)
    try:
        yield call
    finally:
        note("returned", name, call)


def new_receipt():
    """One that no replay can work out, so that only the journal can give it back."""
    return uuid.uuid4().hex[:8]


async def act(name, seconds):
    with calling(name):
        await asyncio.sleep(seconds)
        note("acted", name, receipt := new_receipt())
        await asyncio.sleep(seconds)
    return receipt


def act_blocking(name, seconds):
    with calling(name):
        time.sleep(seconds)
        note("acted", name, receipt := new_receipt())
        time.sleep(seconds)
    return receipt


def mend(folder, job):
    Path(folder, f"mended-{job}").touch()


def fail_until_mended(job):
    if not Path(os.environ["PROBE_FOLDER"], f"mended-{job}").exists():
        raise ValueError(f"{job} is out of order.")


def scan_of(job):
    """A value so large that its bulk is kept in the blob store."""
    return Random(job).randbytes(150_000).hex()
