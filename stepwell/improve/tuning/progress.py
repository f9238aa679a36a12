"""Saying how far a long job has come."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, int, int], None]
"""Takes the phase, how much of it is done, and its size."""


def tracked(items: Sequence[T], phase: str, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items):
        progress(phase, done, len(items))
        yield item
    progress(phase, len(items), len(items))


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
