"""Collecting what a command writes, in a fixed amount of memory."""

import asyncio
from collections.abc import Callable


class _Stream:
    """The start and the end of what is written, however much that is."""

    def __init__(self, kept_bytes: int) -> None:
        self._half = max(kept_bytes // 2, 1)
        self._start, self._end = bytearray(), bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._half - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -self._half]

    def __str__(self) -> str:
        is_cut = self.size > 2 * self._half
        gap = f"\n[... cut from {self.size:,} bytes ...]\n".encode() if is_cut else b""
        return (self._start + gap + self._end).decode(errors="replace")


class Listener(asyncio.SubprocessProtocol):
    """Calls `on_excess` when stdout and stderr together pass `most_bytes`."""

    def __init__(self, kept_bytes: int, most_bytes: int, on_excess: Callable[[], None]) -> None:
        self.output, self.errors = _Stream(kept_bytes), _Stream(kept_bytes)
        self._most_bytes, self._on_excess = most_bytes, on_excess
        self.is_excessive = False
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self.output if fd == 1 else self.errors).add(data)
        if not self.is_excessive and self.output.size + self.errors.size > self._most_bytes:
            self.is_excessive = True
            self._on_excess()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.drained.set()
