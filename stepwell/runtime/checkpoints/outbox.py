"""Changes to a thread's files, on their way to Redis with the writes of their steps."""

from collections.abc import Iterator
from contextlib import contextmanager


class Outbox:
    def __init__(self, thread: str = "") -> None:
        self._thread = thread
        self._changes: dict[str, tuple[str, bytes]] = {}

    def add(self, task: str, checkpoint: str, change: bytes) -> None:
        self._changes[task] = checkpoint, change

    @contextmanager
    def sending(self, thread: str, task_or_checkpoint: str) -> Iterator[bytes]:
        """The change of one task, or those of the tasks that started from one checkpoint.

        LangGraph may store the next checkpoint before a task's writes, so both carry the change,
        and Redis keeps the first.
        """
        waiting = self._changes.copy() if thread == self._thread else {}
        due = [task for task, (start, _) in waiting.items() if task_or_checkpoint in (task, start)]
        yield b"".join(waiting[task][1] for task in due)
        for task in due:
            self._changes.pop(task, None)
