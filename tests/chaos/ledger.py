"""What really happened: one file that every process appends to, and that Stepwell never reads."""

import json
import os
from collections import defaultdict
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

FILE = "ledger.jsonl"

current_delivery = ContextVar("current_delivery", default=None)


class Line(NamedTuple):
    position: int
    pid: int
    delivery: str | None
    kind: str
    name: str
    value: Any


def note(kind, name, value=None):
    _append(Path(os.environ["PROBE_FOLDER"], FILE), kind, name, value)


def _append(path, *what):
    """One write to a file opened for appending, so that lines never mix and a kill tears none."""
    line = json.dumps([os.getpid(), current_delivery.get(), *what]).encode() + b"\n"
    with path.open("ab", buffering=0) as file:
        file.write(line)


class Ledger:
    """Each look first reads what has been added.

    An effect is `called`, has `acted`, then has `returned`. A worker `took` a run, and `left` it.
    A model has `replied`, and its agent has `received` the reply.
    """

    def __init__(self, folder):
        self._path = folder / FILE
        self._path.touch()
        self._bytes_read = self._count = 0
        self._lines = defaultdict(lambda: defaultdict(list))
        self._open = {"called": {}, "took": {}}

    def note(self, kind, name, value=None):
        _append(self._path, kind, name, value)

    def lines(self, kind, name):
        self._read_on()
        return self._lines[kind].get(name, [])

    def by_name(self, kind):
        self._read_on()
        return dict(self._lines[kind])

    def calls_in_flight(self):
        """Those of dead workers too."""
        self._read_on()
        return list(self._open["called"].values())

    def deliveries_in_flight(self):
        self._read_on()
        return list(self._open["took"].values())

    def _read_on(self):
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            for text in file:
                if not text.endswith(b"\n"):
                    return  # It is being written, and its rest would pass for a line.
                self._bytes_read += len(text)
                self._count += 1
                self._add(Line(self._count, *json.loads(text)))

    def _add(self, line):
        self._lines[line.kind][line.name].append(line)
        if line.kind in self._open:
            self._open[line.kind][line.value] = line
        elif opening := {"returned": "called", "left": "took"}.get(line.kind):
            del self._open[opening][line.value]
