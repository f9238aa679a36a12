"""The numbers from which a step's `@task`s and subgraphs get their ids."""

import itertools
from collections.abc import Iterator
from contextvars import ContextVar

from stepwell.core.plain import fingerprint


class Numbering:
    """Numbers each call by the one that its caller made before it.

    LangGraph counts them as they come. Branches under `gather` come in another order on a replay,
    and would get each other's results and journals.
    """

    def __init__(self) -> None:
        self.last = ContextVar("last_call", default=-1)
        self._followers: dict[int, Iterator[int]] = {}

    def advance(self) -> int:
        last = self.last.get()
        branch = next(self._followers.setdefault(last, itertools.count()))
        self.last.set(int(fingerprint(last, branch)[:15], 16) if branch else last + 1)
        return self.last.get()
