"""The `Send`s of a fan-out that is too large to restore as copies all at once."""

from collections.abc import Callable
from typing import Any

from langgraph.types import PregelExecutableTask, Send

from stepwell.graphs.private_api import names


class SharedSend(Send):
    """Its `arg` shares objects with other `Send`s, so no step may be given it."""

    __slots__ = ("unshared",)

    def __init__(self, shared: Send, unshared: Callable[[], Send]) -> None:
        super().__init__(shared.node, shared.arg, timeout=shared.timeout)
        self.unshared = unshared


def own_input(task: PregelExecutableTask, loop: Any) -> Any:
    """As in LangGraph, a branch that was restored may change its input and affect no other."""
    if task.path[0] == names.PUSH and isinstance(at := task.path[1], int):
        for send in loop.channels[names.TASKS].values[at : at + 1]:
            if isinstance(send, SharedSend) and send.arg is task.input:
                return send.unshared().arg
    return task.input
