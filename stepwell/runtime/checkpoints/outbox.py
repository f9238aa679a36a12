"""Changes to a thread's files, on their way to Redis with the writes of their steps."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_NO_CHANGES = nullcontext(b"")


class Outbox:
    def __init__(self, thread: str = "") -> None:
        self._thread = thread
        self._changes: dict[str, tuple[str, bytes]] = {}

    def add(self, task: str, checkpoint: str, change: bytes) -> None:
        self._changes[task] = checkpoint, change

    def sending(self, thread: str, task_or_checkpoint: str) -> AbstractContextManager[bytes]:
        """The change of one task, or those of the tasks that started from one checkpoint.

        LangGraph may store the next checkpoint before a task's writes, so both carry the change,
        and Redis keeps the first.
        """
        has_any = self._changes and thread == self._thread
        return self._sending(task_or_checkpoint) if has_any else _NO_CHANGES

    @contextmanager
    def _sending(self, task_or_checkpoint: str) -> Iterator[bytes]:
        waiting = self._changes.copy()
        due = [task for task, (start, _) in waiting.items() if task_or_checkpoint in (task, start)]
        yield b"".join(waiting[task][1] for task in due)
        for task in due:
            self._changes.pop(task, None)
