"""Stepwell runs LangGraph skills durably behind a queue.

The names in `__all__`, and `stepwell.testing`, are public. Each is imported when first used,
because importing LangGraph takes seconds and a client has no need of it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwell.client.app import App, connect
    from stepwell.client.blocking import connect_sync
    from stepwell.core.errors import (
        ConflictError,
        GrantError,
        InvalidInputError,
        NotFoundError,
        SkillError,
        StepwellError,
        ToolError,
        UnavailableError,
    )
    from stepwell.core.memories import Memory
    from stepwell.core.passages import Passage
    from stepwell.graphs.agent.direct import call_tool
    from stepwell.graphs.journal.attempt import blocking, current_run
    from stepwell.graphs.journal.kinds.effects import effect, effect_key
    from stepwell.graphs.journal.kinds.pauses import ask, call_skill, pause_for
    from stepwell.graphs.step.context import (
        build_context,
        recall,
        remember,
        remember_turns,
        retrieve,
    )
    from stepwell.graphs.step.models import chat_model
    from stepwell.graphs.step.nodes import recall_node, retrieve_node
    from stepwell.runtime.records import Event, Question, Run

__all__ = [
    "App",
    "ConflictError",
    "Event",
    "GrantError",
    "InvalidInputError",
    "Memory",
    "NotFoundError",
    "Passage",
    "Question",
    "Run",
    "SkillError",
    "StepwellError",
    "ToolError",
    "UnavailableError",
    "ask",
    "blocking",
    "build_context",
    "call_skill",
    "call_tool",
    "chat_model",
    "connect",
    "connect_sync",
    "current_run",
    "effect",
    "effect_key",
    "pause_for",
    "recall",
    "recall_node",
    "remember",
    "remember_turns",
    "retrieve",
    "retrieve_node",
]

_MODULES = {
    "client.app": ("App", "connect"),
    "client.blocking": ("connect_sync",),
    "core.errors": tuple(name for name in __all__ if name.endswith("Error")),
    "core.memories": ("Memory",),
    "core.passages": ("Passage",),
    "graphs.agent.direct": ("call_tool",),
    "graphs.journal.attempt": ("blocking", "current_run"),
    "graphs.step.context": ("build_context", "recall", "remember", "remember_turns", "retrieve"),
    "graphs.journal.kinds.effects": ("effect", "effect_key"),
    "graphs.step.models": ("chat_model",),
    "graphs.step.nodes": ("recall_node", "retrieve_node"),
    "graphs.journal.kinds.pauses": ("ask", "call_skill", "pause_for"),
    "runtime.records": ("Event", "Question", "Run"),
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would otherwise accept every misspelt name.

    def __getattr__(name: str) -> Any:
        if name == "testing":
            return import_module("stepwell.testing")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"stepwell.{module}"), name)
        raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
