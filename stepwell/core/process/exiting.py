"""Ending a process in a way that may skip Python's own clean-up."""

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_EXIT_SECONDS = 2

chores: list[Callable[[], object]] = []
"""What `tidy_up` does. Add to it what an ordinary exit would leave to `atexit`."""


def tidy_up() -> None:
    for chore in chores:
        chore()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def exit_despite_threads(code: int | str | None) -> NoReturn:
    """Exit soon. Python would wait for a sync step that was given up on, perhaps for ever."""
    tidy_up()
    backstop = threading.Timer(_EXIT_SECONDS, os._exit, [code if isinstance(code, int) else 0])
    backstop.daemon = True
    backstop.start()
    gc.freeze()  # Or Python takes every imported class apart, which can last a second.
    sys.exit(code)
