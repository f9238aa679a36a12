"""Running a command in a sandbox, so that nothing of it outlives the call, or the worker."""

import asyncio
import errno
import fcntl
import json
import os
import shlex
import signal
import site
import socket
import stat
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import NamedTuple

from stepwell.config.settings import Settings, variable_name
from stepwell.core.errors import InvalidInputError, StepwellError, UnavailableError
from stepwell.sandbox import bubblewrap, proxy, supervisor
from stepwell.sandbox.grants import Grants
from stepwell.sandbox.output import Listener
from stepwell.sandbox.supervisor import FOLDER_DEPTH, PROXY_FD, READY_FD, Limit, Plan, Verdict

_DRAIN_SECONDS = 2
_PROBE_SECONDS = 30
_STOPPED = 128 + signal.SIGKILL
# It tells the supervisor that the sandbox stands, waits for its word, and becomes the command.
_LAUNCH = f'echo >&{READY_FD} && read _ <&{READY_FD} && exec "$@" {READY_FD}>&- {PROXY_FD}>&-'
_LIMITS: dict[Limit, tuple[str, str]] = {
    "memory": ("sandbox_memory_bytes", "bytes of memory, with its files in /tmp"),
    "processes": ("sandbox_processes", "processes and threads"),
    "output": ("sandbox_output_bytes", "bytes of output"),
    "workspace_bytes": ("workspace_bytes", "bytes in the workspace"),
    "workspace_files": ("workspace_files", f"files, or {FOLDER_DEPTH} levels, in the workspace"),
}


class Ending(NamedTuple):
    """How a command ended."""

    status: int
    """As a shell gives it. It is 137 whenever `stopped_by` is set."""
    output: str
    errors: str
    stopped_by: Limit | None
    """The limit that it passed. After one of the workspace's, the folder is still past it."""
    notes: list[str]
    """Sentences for whoever gave the command: the limit first, refused hosts, and hidden files."""


async def run(
    command: Sequence[str],
    *,
    workspace: Path,
    skill: Path,
    settings: Settings,
    seconds: float,
    network: Sequence[str] = (),
    stdin: bytes = b"",
    kept_bytes: int = 1 << 20,
) -> Ending:
    """Run `command` in `workspace`, where what is in the folder `skill` appears read-only.

    Of each stream, `kept_bytes` are kept. Commands in one workspace take turns, and during each
    the folder holds a stub for every entry of `skill`. A command chooses the modes of its files,
    so the workspace belongs in a folder that other users of the machine cannot enter.

    Raises `UnavailableError`, before anything has run, if there is no sandbox.
    """
    workspace, skill, grants = workspace.resolve(), skill.resolve(), Grants(network)
    is_isolated = settings.sandbox != "none"
    gate = proxy.Proxy(grants) if network and is_isolated else None
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(_locked(workspace))
        temporary = tempfile.TemporaryDirectory(prefix="stepwell-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(temporary))
        stubs, hidden = _overlap(workspace, skill, is_isolated)
        stack.callback(supervisor.remove_stubs, folder, stubs)
        environment = _environment(scratch, is_isolated) | (proxy.variables(grants) if gate else {})
        if is_isolated:
            start = await asyncio.to_thread(
                bubblewrap.arguments, workspace, skill, scratch, settings
            )
        else:
            start = []
            for name in stubs:
                (workspace / name).symlink_to(skill / name)
        listen = f"python -I -S -c {shlex.quote(proxy.LISTEN)} && " if gate else ""
        control, theirs = map(stack.enter_context, socket.socketpair())
        plan = Plan(
            is_isolated=is_isolated,
            control=theirs.fileno(),
            proxy=await stack.enter_async_context(gate.serving()) if gate else None,
            scratch=str(scratch),
            workspace=folder,
            stubs=stubs,
            seconds=seconds,
            memory=settings.sandbox_memory_bytes,
            processes=settings.sandbox_processes,
            workspace_bytes=settings.workspace_bytes,
            workspace_files=settings.workspace_files,
        )
        listener = Listener(kept_bytes, settings.sandbox_output_bytes, lambda: _stop(control))
        launch = [*start, "/bin/sh", "-c", listen + _LAUNCH, "sh", *command]
        supervision = asyncio.create_task(_supervise(launch, plan, environment, stdin, listener))
        try:
            await asyncio.shield(supervision)
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            raise InvalidInputError(
                "The command is longer than the system allows. On Linux, that is 128 KiB.",
                "Put long text in a file, and give the command its name.",
            ) from None
        finally:  # A cancellation returns only when the supervisor has ended the command.
            _stop(control)
            await asyncio.wait([supervision])
        status, limit = _verdict(control, listener)
    if status is None:
        raise bubblewrap.refusal(str(listener.errors))
    notes = [_explain(limit, seconds, settings)] if limit else []
    notes += gate.refusals if gate else []
    notes += [f"It saw the skill's {name!r}, and not the workspace's." for name in hidden]
    return Ending(
        _STOPPED if limit else status, str(listener.output), str(listener.errors), limit, notes
    )


async def probe(settings: Settings) -> None:
    """Run Python as a command would, and raise `UnavailableError` if that fails."""
    with tempfile.TemporaryDirectory() as workspace, tempfile.TemporaryDirectory() as skill:
        ending = await run(
            ["python", "-c", ""],
            workspace=Path(workspace),
            skill=Path(skill),
            settings=settings,
            seconds=_PROBE_SECONDS,
        )
    if ending.status:
        raise UnavailableError(
            f"Python fails in the sandbox: {' '.join([ending.errors.strip(), *ending.notes])}",
            "Add the folders that it needs to STEPWELL_SANDBOX_PATHS.",
        )


@asynccontextmanager
async def _locked(workspace: Path) -> AsyncIterator[int]:
    """One command would otherwise remove the stubs on which another has the skill mounted."""
    folder = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.02)
        yield folder
    finally:
        os.close(folder)


def _overlap(workspace: Path, skill: Path, is_isolated: bool) -> tuple[list[str], list[str]]:
    """The names of the skill's entries that the workspace lacks, and those that it has too."""
    stubs, hidden = [], []
    for entry in sorted(skill.iterdir()):
        own = workspace / entry.name
        if not os.path.lexists(own):
            stubs.append(entry.name)
        elif is_isolated and _kind(own) == _kind(
            entry
        ):  # Never a link, which a mount would follow.
            hidden.append(entry.name)
        else:
            raise InvalidInputError(
                f"The workspace's {entry.name!r} stands where the skill's own must appear.",
                "Rename or delete it.",
            )
    return stubs, hidden


def _kind(path: Path) -> int:
    return stat.S_IFMT(path.lstat().st_mode)


def _environment(scratch: Path, is_isolated: bool) -> dict[str, str]:
    """None of the worker's keys and addresses. The folders that it names are made in `scratch`."""
    programs, home = scratch / "bin", scratch / "home"
    programs.mkdir()
    home.mkdir()
    for name in ("python", "python3"):
        # Not a link, through which Python would not find its virtual environment.
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        (programs / name).chmod(0o700)
    path = [bubblewrap.PROGRAMS if is_isolated else str(programs), str(Path(sys.executable).parent)]
    # A relative entry would let a file of the workspace stand in for a program.
    path += [each for each in (*os.get_exec_path(), "/usr/bin", "/bin") if each.startswith("/")]
    return {
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        "HOME": bubblewrap.HOME if is_isolated else str(home),
        "TMPDIR": "/tmp" if is_isolated else str(home),
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    } | ({"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {})


async def _supervise(
    command: Sequence[str],
    plan: Plan,
    environment: dict[str, str],
    stdin: bytes,
    listener: Listener,
) -> None:
    process, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: listener,
        *(sys.executable, "-I", "-S", supervisor.__file__, json.dumps(plan), *command),
        env=environment,
        pass_fds=[each for each in (plan.control, plan.workspace, plan.proxy) if each is not None],
        start_new_session=True,
    )
    with closing(process):
        if isinstance(feed := process.get_pipe_transport(0), asyncio.WriteTransport):
            feed.write(stdin)
            feed.write_eof()
        await listener.exited.wait()
        # With no sandbox, a child that left the process group may hold the output open.
        with suppress(TimeoutError):
            await asyncio.wait_for(listener.drained.wait(), _DRAIN_SECONDS)


def _stop(control: socket.socket) -> None:
    with suppress(OSError):
        control.shutdown(socket.SHUT_WR)


def _verdict(control: socket.socket, listener: Listener) -> Verdict:
    try:
        verdict = Verdict(*json.loads(control.recv(1024, socket.MSG_DONTWAIT)))
    except (OSError, ValueError):
        raise StepwellError(
            f"The command was cut off, because its supervisor died. {str(listener.errors)[-1000:]}"
        ) from None
    return verdict._replace(stopped_by="output") if listener.is_excessive else verdict


def _explain(limit: Limit, seconds: float, settings: Settings) -> str:
    if limit == "time":
        return f"It was stopped after {seconds:g} s, the skill's tool_timeout."
    setting, unit = _LIMITS[limit]
    most = getattr(settings, setting)
    return f"It was stopped at the limit of {most:,} {unit} ({variable_name(setting)})."
