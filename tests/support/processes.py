"""Watching processes that the test did not start itself."""

import subprocess


def is_alive(pid):
    """A zombie counts as dead: in a container, nobody may ever reap it."""
    state = _ps("stat", pid)
    return bool(state) and not state.startswith("Z")


def is_stopped(pid):
    return _ps("stat", pid).startswith("T")


def parent_of(pid):
    return int(_ps("ppid", pid))


def _ps(column, pid):
    command = ["ps", "-o", f"{column}=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()
