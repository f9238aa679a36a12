"""What LangGraph's API may add to a request: where to start, what to change, and where to stop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command, Send

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.host import PEEK, Host
from stepwell.graphs.private_api import checkpoints

_SEGMENT = "stepwell_stretch"

Breakpoints = Literal["*"] | list[str] | None


@dataclass(frozen=True)
class ResumeOptions:
    goes_on: bool = False
    """Whether the run takes up the thread's pending steps, instead of starting with input."""
    checkpoint: str | None = None
    command: Mapping[str, Any] | None = None
    """Its `update` and `goto`, if any. Every resume has one."""
    segment: str = ""
    """The id of the segment that brought the command."""
    interrupt_before: Breakpoints = None
    interrupt_after: Breakpoints = None

    @classmethod
    def of(cls, request: Mapping[str, Any]) -> Self:
        return cls(**{key: request[key] for key in cls.__dataclass_fields__ if key in request})

    @property
    def marks(self) -> dict[str, str]:
        """For the metadata of each checkpoint that comes after the command."""
        return {} if self.command is None else {_SEGMENT: self.segment}

    async def starting_point(self, host: Host) -> tuple[CheckpointTuple | None, dict[str, str]]:
        """The thread's latest checkpoint, or an earlier one that the run has yet to branch from."""
        place = {"thread_id": host.run.thread}
        latest = await host.checkpointer.aget_tuple({"configurable": place | {PEEK: "yes"}})
        if self.checkpoint is None or (latest and self._is_past_start(latest, host.run.id)):
            return latest, place
        place["checkpoint_id"] = self.checkpoint
        if earlier := await host.checkpointer.aget_tuple({"configurable": place}):
            return earlier, place
        raise NotFoundError(
            f"Thread {host.run.thread!r} has no checkpoint {self.checkpoint!r:.80}.",
            "Choose one from its history.",
        )

    def _is_past_start(self, latest: CheckpointTuple, run: str) -> bool:
        return self.checkpoint == latest.checkpoint["id"] or latest.metadata.get("run_id") == run

    def is_new_at(self, saved: CheckpointTuple) -> bool:
        """Whether the thread stands where it did when the command was given."""
        return self.command is not None and dict(saved.metadata).get(_SEGMENT) != self.segment

    def as_input(self, graph: CompiledGraph, saved: CheckpointTuple | None) -> Command[Any] | None:
        """The command, unless an earlier delivery has applied it."""
        if not self.command:
            return None
        if saved and (not self.is_new_at(saved) or checkpoints.has_mark(saved, self.segment)):
            return None
        update = [(key, value) for key, value in self.command.get("update", ())]
        for key, _ in update:
            # LangGraph would drop it with a warning in the worker's log.
            if key not in graph.stream_channels_list:
                raise InvalidInputError(
                    f"The command updates {key!r:.80}, which is no key of the state. "
                    f"Its keys are: {', '.join(graph.stream_channels_list)}."
                )
        goto = [
            to if isinstance(to, str) else Send(to["node"], to["input"])
            for to in self.command.get("goto", ())
        ]
        return Command(update=[*update, checkpoints.mark(self.segment)], goto=goto)
