"""The process that starts one command, holds it to its limits and cleans up after it.

It stands outside the sandbox, where the command cannot touch it, and outside the worker, so that
it still does its job when the worker is killed or frozen. It is run as a file, and imports only
the standard library, because every command waits for it to start.

The limits are measured, many times a second. A cgroup would need privileges, a limit on address
space breaks runtimes that reserve more than they use, and RLIMIT_NPROC does not bind root.
"""

import fcntl
import json
import os
import re
import resource
import select
import signal
import socket
import stat
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Literal, NamedTuple

Limit = Literal["time", "memory", "processes", "output", "workspace_bytes", "workspace_files"]

# The descriptors that bubblewrap inherits. A shell can name only those below 10.
READY_FD, PROXY_FD, FILTER_FD = 3, 4, 5
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")
FOLDER_DEPTH = 200

_TICK_MILLISECONDS = 50
_FILES_PER_TICK = 1000
_INODE_BYTES = 1024
_PR_SET_CHILD_SUBREAPER = 36
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s*(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s*(\d+)", re.MULTILINE)


class Plan(NamedTuple):
    is_isolated: bool
    control: int
    """A socket to the worker. It takes the `Verdict`. When it ends, the command must stop."""
    proxy: int | None
    scratch: str
    workspace: int
    """The folder, open and locked."""
    stubs: list[str]
    """What stands in the workspace only for the skill's files to appear there."""
    seconds: float
    memory: int
    processes: int
    workspace_bytes: int
    workspace_files: int


class Verdict(NamedTuple):
    status: int | None
    """None if the command was never started."""
    stopped_by: Limit | None


class _PastLimitError(Exception):
    def __init__(self, limit: Limit) -> None:
        self.limit = limit


class _Sandbox:
    """A sandbox that is built, and whose first process, `pid`, waits to become the command."""

    def __init__(self, pid: int, plan: Plan) -> None:
        self._plan = plan
        self._proc, *self._scratch = (
            os.open(f"/proc/{pid}/root{folder}", os.O_RDONLY)
            for folder in ("/proc", *SCRATCH_FOLDERS)
        )
        self.init = int(_read(f"/proc/{pid}/status").partition(b"\nPPid:")[2].split()[0])
        # The kernel's own limits lie above ours, and bound what happens between two measurements.
        ceilings = {resource.RLIMIT_FSIZE: max(plan.memory, plan.workspace_bytes) + 1}
        # An older kernel counts all the processes of the worker's user.
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
            ceilings[resource.RLIMIT_NPROC] = 2 * plan.processes
        for kind, ceiling in (ceilings | {resource.RLIMIT_CORE: 0}).items():
            with suppress(PermissionError):  # The worker's own is lower.
                resource.prlimit(pid, kind, (ceiling, ceiling))
        # If the machine runs out of memory first, the command is what the kernel kills.
        with suppress(OSError), _opened(f"/proc/{pid}/oom_score_adj", os.O_WRONLY) as score:
            os.write(score, b"1000")

    def check(self) -> None:
        threads, count = [], -1  # One is bubblewrap's init.
        for pid in filter(str.isdecimal, os.listdir(self._proc)):
            # The first thread may have ended, and then it shows none of the process's memory.
            if ids := self._list(f"{pid}/task"):
                threads.append(f"{pid}/task/{ids[-1]}")
                count += len(ids)
            if count > self._plan.processes:
                raise _PastLimitError("processes")
        room = self._plan.memory - self._in_scratch() - self._in_deleted_files(threads)
        resident = sum(self._bytes(f"{each}/status") for each in threads)
        # That counts a page once for each fork that shares it. The exact figure is slow to get.
        if resident > room and room < sum(
            self._bytes(f"{each}/smaps_rollup", _PROPORTIONAL) or self._bytes(f"{each}/status")
            for each in threads
        ):
            raise _PastLimitError("memory")

    def _in_scratch(self) -> int:
        return sum(
            (each.f_blocks - each.f_bfree) * each.f_frsize
            + (each.f_files - each.f_ffree) * _INODE_BYTES
            for each in map(os.fstatvfs, self._scratch)
        )

    def _in_deleted_files(self, threads: Iterable[str]) -> int:
        """Open files that no folder shows, whether they are on disk or from `memfd_create`."""
        counted, sizes = {os.fstat(folder).st_dev for folder in self._scratch}, {}
        for thread in threads:
            for descriptor in self._list(f"{thread}/fd"):
                with suppress(OSError):
                    file = os.stat(f"{thread}/fd/{descriptor}", dir_fd=self._proc)
                    if file.st_nlink == 0 and file.st_dev not in counted:
                        sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
        return sum(sizes.values())

    def _bytes(self, path: str, lines: re.Pattern[bytes] = _RESIDENT) -> int:
        with suppress(OSError):  # It has ended.
            return 1024 * sum(map(int, lines.findall(_read(path, self._proc))))
        return 0

    def _list(self, path: str) -> list[str]:
        with suppress(OSError), _opened(path, os.O_RDONLY, self._proc) as folder:
            return os.listdir(folder)
        return []


def _survey(plan: Plan) -> Iterator[int]:
    """Measure the workspace, an entry at a time, so that a large one delays no other limit."""
    total = 0
    for count, size in enumerate(_sizes(plan.workspace, ".", FOLDER_DEPTH), 1 - len(plan.stubs)):
        total += size
        if total > plan.workspace_bytes:
            raise _PastLimitError("workspace_bytes")
        if count > plan.workspace_files:
            raise _PastLimitError("workspace_files")
        yield count


def _sizes(parent: int, name: str, depth: int) -> Iterator[int]:
    """The command changes the tree meanwhile, so this follows no link and joins no paths."""
    if depth < 0:
        raise _PastLimitError("workspace_files")
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with _opened(name, flags, parent) as folder, os.scandir(folder) as entries:
        for entry in entries:
            try:
                found = entry.stat(follow_symlinks=False)
                yield found.st_size if stat.S_ISREG(found.st_mode) else 0
                if stat.S_ISDIR(found.st_mode):
                    if found.st_mode & 0o500 != 0o500:  # It would hide what is in it.
                        mode = found.st_mode | 0o500
                        os.chmod(entry.name, mode, dir_fd=folder, follow_symlinks=False)
                    yield from _sizes(folder, entry.name, depth - 1)
            except (OSError, ValueError, NotImplementedError):  # Removed or replaced since.
                continue


class _Supervisor:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._mode = os.fstat(plan.workspace).st_mode
        self._deadline = time.monotonic() + plan.seconds
        self._sandbox: _Sandbox | None = None
        self._has_started = False
        self._status: int | None = None

    def run(self, command: list[str]) -> Verdict:
        ours, theirs = socket.socketpair()
        # A signal writes to this pipe, so that the command's end is noticed at once.
        ended, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if self._plan.is_isolated:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        with theirs:
            child = self._spawn(command, theirs.fileno())
        try:
            try:
                self._start(ours)
                self._watch(child, ended)
            finally:
                status = self._end(child)
            if self._sandbox:
                self._sandbox.check()
            for _ in _survey(self._plan):
                pass
        except _PastLimitError as past:
            return Verdict(status, past.limit)
        return Verdict(status if self._has_started else None, None)

    def _spawn(self, command: list[str], ready: int) -> int:
        given = {READY_FD: ready, PROXY_FD: self._plan.proxy}
        if self._plan.is_isolated:
            import ctypes

            # The sandbox's init then stays our child, and its end shows that all else has ended.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            given[FILTER_FD] = os.open(f"{self._plan.scratch}/filter", os.O_RDONLY)
        for descriptor in (self._plan.control, self._plan.workspace, self._plan.proxy):
            if descriptor is not None:
                os.set_inheritable(descriptor, False)
        if (child := os.fork()) == 0:
            try:
                os.setsid()
                os.fchdir(self._plan.workspace)
                # Moved out of the way first, since one may have the number that another is to get.
                moved = {
                    number: fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)
                    for number, descriptor in given.items()
                    if descriptor is not None
                }
                for number, descriptor in moved.items():
                    os.dup2(descriptor, number)
                for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(ignored_by_python, signal.SIG_DFL)
                os.execv(command[0], command)
            except OSError as error:
                os.write(2, f"{command[0]}: {error.strerror}".encode())
            finally:
                os._exit(127)
        return child

    def _start(self, ready: socket.socket) -> None:
        """The command waits until its limits are in place, and never runs if we die before."""
        with ready:
            while not self._tick(ready.fileno()):
                pass
            said, credentials, _, _ = ready.recvmsg(1, socket.CMSG_SPACE(12))
            if said:
                if self._plan.is_isolated:
                    self._sandbox = _Sandbox(struct.unpack("3i", credentials[0][2])[0], self._plan)
                ready.send(b"\n")
                self._has_started = True

    def _watch(self, child: int, ended: int) -> None:
        survey = _survey(self._plan)
        while not (self._tick(ended) and os.read(ended, 64) and self._has_ended(child)):
            if self._sandbox:
                self._sandbox.check()
            os.fchmod(self._plan.workspace, self._mode)
            if len(list(islice(survey, _FILES_PER_TICK))) < _FILES_PER_TICK:
                survey = _survey(self._plan)

    def _tick(self, awaited: int) -> bool:
        """Wait a moment for the descriptor, and say whether it can be read."""
        poll = select.poll()  # A busy worker's descriptors are past what `select` takes.
        for descriptor in (awaited, self._plan.control):
            poll.register(descriptor, select.POLLIN)
        found = dict(poll.poll(_TICK_MILLISECONDS))
        if self._plan.control in found:
            raise _PastLimitError("output")  # Any other reason leaves nobody to be told.
        if time.monotonic() > self._deadline:
            raise _PastLimitError("time")
        return awaited in found

    def _has_ended(self, child: int) -> bool:
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            self._status = status
        return pid != 0

    def _end(self, child: int) -> int:
        """When this returns, no process of a sandbox is left."""
        doomed = [-child] if self._status is not None else [-child, child]
        for pid in [self._sandbox.init] if self._sandbox else doomed:
            with suppress(ProcessLookupError, PermissionError):  # macOS, of a group that has ended.
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == child:
                    self._status = status
        os.fchmod(self._plan.workspace, self._mode)
        code = os.waitstatus_to_exitcode(self._status or 0)
        return code if code >= 0 else 128 - code


def remove_stubs(workspace: int, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):
            found = os.stat(name, dir_fd=workspace, follow_symlinks=False)
            if stat.S_ISDIR(found.st_mode):
                os.rmdir(name, dir_fd=workspace)
            elif stat.S_ISLNK(found.st_mode) or found.st_size == 0:
                os.unlink(name, dir_fd=workspace)


@contextmanager
def _opened(path: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read(path: str, folder: int | None = None) -> bytes:
    with _opened(path, os.O_RDONLY, folder) as file:
        return os.read(file, 1 << 16)


def _main() -> None:
    plan = Plan(*json.loads(sys.argv[1]))
    try:
        verdict = _Supervisor(plan).run(sys.argv[2:])
    finally:
        remove_stubs(plan.workspace, plan.stubs)
    try:
        os.write(plan.control, json.dumps(verdict).encode())
    except OSError:  # The worker is dead.
        import shutil

        shutil.rmtree(plan.scratch, ignore_errors=True)


if __name__ == "__main__":
    _main()
