"""What a cancelled or failed run leaves half done for the next one on its thread."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import PregelTask

from stepwell.core.errors import ConflictError, StepwellError, describe
from stepwell.core.secrets import masked
from stepwell.graphs.host import Entry, Host
from stepwell.graphs.journal import failures
from stepwell.graphs.journal.kinds.tools import NO_RESULT, as_message

_CANCELLED = "The call was cancelled, and no result was recorded."
_CUT_OFF = "The call was cancelled while it ran. It may or may not have taken place."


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

    @classmethod
    async def at(
        cls, graph: Pregel[Any, Any, Any, Any], config: RunnableConfig, entries: Sequence[Entry]
    ) -> Self:
        if not entries:
            return cls()
        state = latest = await graph.aget_state(config)
        # An edit gives the same steps other ids, and drops the results of those that finished.
        while (state.metadata or {}).get("source") == "update" and state.parent_config:
            parent = config["configurable"] | state.parent_config["configurable"]
            state = await graph.aget_state({"configurable": parent})
        if all(task.result is not None for task in state.tasks) and state is not latest:
            return cls()
        journaled = [(task, entries_of(task, entries)) for task in state.tasks]
        repeated = (
            task.name
            for task, own in journaled
            if task.name in latest.next and (task.result is None or state is not latest)
            if any(entry.has_effect for entry in own)
        )
        return cls([entry for _, own in journaled for entry in own], next(repeated, None))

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

    def _result(self, call: ToolCall, host: Host) -> ToolMessage:
        id, name = call["id"] or "", call["name"]
        entries = [entry for entry in self.entries if entry.hint == id]
        # Some servers number their calls from 0 in each reply, those of a subagent too.
        named = [entry for entry in entries if entry.function.endswith((f" {name}", f".{name}"))]
        same = [entry for entry in named if entry.arguments == call["args"]]
        found = same or named or entries
        text = _CUT_OFF if any(entry.may_have_acted for entry in found) else _CANCELLED
        with suppress(StepwellError):  # The skill's classes have changed since.
            match found:
                case [Entry(state="done", result=result)]:
                    loaded = host.checkpointer.serde.loads_typed(result) if result else NO_RESULT
                    return as_message(loaded, id, name)
                case [Entry(state="failed", failures=[*_, last])]:
                    text = f"Error: {masked(describe(failures.restore(last, host)))}"
        return ToolMessage(text, tool_call_id=id, name=name, status="error")


def _answered_by(message: Any) -> str | None:
    if isinstance(message, dict):
        return message.get("tool_call_id")
    return message.tool_call_id if isinstance(message, ToolMessage) else None
