"""Running a program so that nothing of it outlives the call, or the worker."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from subprocess import PIPE
from typing import NamedTuple

# A worker that is killed cannot end the group. Its pipe closes all the same, and then this does.
_WATCH = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"
_DRAIN_SECONDS = 2


class Ending(NamedTuple):
    status: int | None
    output: str
    errors: str


async def run_process(
    command: Sequence[str],
    *,
    folder: str,
    environment: Mapping[str, str],
    stdin: bytes,
    seconds: float,
    kept_bytes: int,
) -> Ending:
    """Of each stream, `kept_bytes` are kept. After `seconds`, a `TimeoutError`."""
    listener = _Listener(kept_bytes)
    async with _process_group() as group:
        process, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: listener, *command, cwd=folder, env=environment, process_group=group
        )
        with closing(process):
            if isinstance(feed := process.get_pipe_transport(0), asyncio.WriteTransport):
                feed.write(stdin)
                feed.write_eof()
            # Its exit, and not the end of its output, which a child of its own may hold open.
            exited, _ = await asyncio.wait([listener.exited], timeout=seconds)
            _kill(group)
            await asyncio.wait([listener.drained], timeout=_DRAIN_SECONDS)
    if not exited:
        raise TimeoutError(f"It was stopped after {seconds:g} s, the skill's tool_timeout.")
    return Ending(process.get_returncode(), str(listener.streams[1]), str(listener.streams[2]))


@asynccontextmanager
async def _process_group() -> AsyncIterator[int]:
    watcher = await asyncio.create_subprocess_exec(
        sys.executable, "-I", "-S", "-c", _WATCH, stdin=PIPE, env={}, process_group=0
    )
    try:
        yield watcher.pid
    finally:
        if watcher.returncode is None:
            _kill(watcher.pid)
        await watcher.wait()


def _kill(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS, of a group that has just ended.
        os.killpg(group, signal.SIGKILL)


class _Stream:
    """The start and the end of what is written, however much that is."""

    def __init__(self, kept_bytes: int) -> None:
        self._half = kept_bytes // 2
        self._start, self._end = bytearray(), bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = self._half - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -self._half]

    def __str__(self) -> str:
        is_cut = self._size > 2 * self._half
        gap = f"\n[... cut from {self._size:,} bytes ...]\n".encode() if is_cut else b""
        return (self._start + gap + self._end).decode(errors="replace")


class _Listener(asyncio.SubprocessProtocol):
    def __init__(self, kept_bytes: int) -> None:
        self.streams = {1: _Stream(kept_bytes), 2: _Stream(kept_bytes)}
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.drained: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.drained.set_result(None)
