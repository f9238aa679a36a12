"""How a run takes up its thread: where it is told to go on, and what the last run left undone."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import Command, PregelTask, Send

from stepwell.core.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    StepwellError,
    describe,
)
from stepwell.graphs.engine.compiling import CompiledGraph
from stepwell.graphs.host import PEEK, Entry, Host
from stepwell.graphs.journal import failures
from stepwell.graphs.journal.kinds.tools import NO_RESULT, as_message
from stepwell.graphs.private_api import checkpoints

_SEGMENT = "stepwell_stretch"

Breakpoints = Literal["*"] | list[str] | None

_CANCELLED = "The call was cancelled, and no result was recorded."
_UNDONE = "The call was made, and then undone."
_CUT_OFF = "The call was cancelled while it ran. It may or may not have taken place."
_ELSEWHERE = "The call has no result on this branch. It may or may not have taken place."


@dataclass(frozen=True)
class ResumeOptions:
    """What LangGraph's API may add to a request: where to start and stop, and what to change."""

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
            await checkpoints.require_state(host.checkpointer, earlier)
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


def entries_of(task: PregelTask, entries: Iterable[Entry]) -> list[Entry]:
    """Those of a top-level step, and of the steps inside it."""
    scopes = {task.id, task.name, f"{task.name}:{task.id}"}
    return [entry for entry in entries if entry.scope.partition("|")[0] in scopes]


@dataclass(frozen=True)
class StoppedRound:
    """The steps that a thread was stopped in, and what its earlier runs journaled for them."""

    entries: Sequence[Entry] = ()
    repeats: str | None = None
    """A step that has had effects, and that would start afresh if the thread went on."""
    undone: Sequence[Entry] = ()
    """The calls of those runs, in any step, that were undone or made an effect that was."""
    is_past: bool = False
    """Whether the thread has gone on since, so that the journal of that round is not at hand."""

    @classmethod
    async def at(
        cls, graph: Pregel[Any, Any, Any, Any], config: RunnableConfig, entries: Sequence[Entry]
    ) -> Self:
        if not entries:
            return cls()
        ids = {id for entry in entries if entry.is_undone for id in (entry.id, entry.within)}
        undone = [entry for entry in entries if entry.id in ids]
        state = latest = await graph.aget_state(config)
        # An edit gives the same steps other ids, and drops the results of those that finished.
        while (state.metadata or {}).get("source") == "update" and state.parent_config:
            parent = config["configurable"] | state.parent_config["configurable"]
            state = await graph.aget_state({"configurable": parent})
        if all(task.result is not None for task in state.tasks) and state is not latest:
            return cls(undone=undone)
        journaled = [(task, entries_of(task, entries)) for task in state.tasks]
        repeated = (
            task.name
            for task, own in journaled
            if task.name in latest.next and (task.result is None or state is not latest)
            if any(entry.has_effect for entry in own)
        )
        return cls([entry for _, own in journaled for entry in own], next(repeated, None), undone)

    def check_going_on(self) -> None:
        """A new run has a journal of its own."""
        if self.repeats:
            raise ConflictError(
                f"The thread's last run was stopped in step {self.repeats!r}, and going on would "
                "repeat that step's effects.",
                "Send new input, skip the step by updating the state with as_node, or branch from "
                "an earlier checkpoint.",
            )

    def missing_results(self, thread: Sequence[Any], new: Any, host: Host) -> list[ToolMessage]:
        """For the tool calls that a conversation ends in, unless the `new` input answers them.

        Models refuse a conversation in which a call has no result.
        """
        answered = {_answered_by(each) for each in (new if isinstance(new, list) else [new])}
        for message in reversed(thread):
            if not isinstance(message, ToolMessage):
                calls = message.tool_calls if isinstance(message, AIMessage) else []
                return [self._result(call, host) for call in calls if call["id"] not in answered]
            answered.add(message.tool_call_id)
        return []

    def corrected_results(self, thread: Sequence[Any]) -> list[ToolMessage]:
        """To replace the results of the calls that were undone, which a model would count on."""
        left, corrected = list(self.undone), []
        for message in reversed(thread) if left else ():
            if entry := next((it for it in left if _is_answered_by(it, message)), None):
                left.remove(entry)
                if not message.text.startswith(_UNDONE):
                    text = f"{_UNDONE} It had returned: {message.text}"
                    corrected.append(message.model_copy(update={"content": text}))
        return corrected

    def _result(self, call: ToolCall, host: Host) -> ToolMessage:
        id, name = call["id"] or "", call["name"]
        if self.is_past:
            return ToolMessage(_ELSEWHERE, tool_call_id=id, name=name, status="error")
        entries = [entry for entry in self.entries if entry.hint == id]
        # Some servers number their calls from 0 in each reply, those of a subagent too.
        named = [entry for entry in entries if entry.function.endswith((f" {name}", f".{name}"))]
        same = [entry for entry in named if entry.arguments == call["args"]]
        found = same or named or entries
        text = _CUT_OFF if any(entry.may_have_acted for entry in found) else _CANCELLED
        if any(entry in self.undone for entry in found):
            return ToolMessage(_UNDONE, tool_call_id=id, name=name, status="error")
        with suppress(StepwellError):  # The skill's classes have changed since.
            match found:
                case [Entry(state="done", result=result)]:
                    loaded = host.checkpointer.serde.loads_typed(result) if result else NO_RESULT
                    return as_message(loaded, id, name)
                case [Entry(state="failed", failures=[*_, last])]:
                    text = f"Error: {describe(failures.restore(last, host))}"
        return ToolMessage(text, tool_call_id=id, name=name, status="error")


def _is_answered_by(entry: Entry, message: Any) -> bool:
    if not (isinstance(message, ToolMessage) and message.id):
        return False
    names = (f" {message.name}", f".{message.name}") if message.name else ""
    return entry.hint == message.tool_call_id and entry.function.endswith(names)


def _answered_by(message: Any) -> str | None:
    if isinstance(message, dict):
        return message.get("tool_call_id")
    return message.tool_call_id if isinstance(message, ToolMessage) else None
