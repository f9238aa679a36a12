"""How a test sees into a step, and holds it up: through files, which no part of Stepwell keeps."""

import asyncio
import os
import time
from pathlib import Path

import stepwell


def _folder():
    return Path(os.environ["PROBE_FOLDER"], stepwell.current_run().tenant)


def mark(text):
    with (_folder() / "marks").open("a") as marks:
        marks.write(f"{os.getpid()} {text}\n")


def times_marked(text):
    return [text for _, text in read_marks(_folder())].count(text)


async def gate(name="gate"):
    """Marks its name, then waits until the test opens it."""
    path = _folder() / f"open-{name}"
    mark(name)
    while not path.exists():
        await asyncio.sleep(0.01)


def blocking_gate(name="gate"):
    path = _folder() / f"open-{name}"
    mark(name)
    while not path.exists():
        time.sleep(0.01)


def read_marks(folder):
    path = folder / "marks"
    lines = path.read_text().splitlines() if path.exists() else []
    return [(int(pid), text) for pid, _, text in (line.partition(" ") for line in lines)]
