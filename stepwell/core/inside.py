"""Whether the caller is inside a step, for layers that must not import LangGraph to find out."""

from contextvars import ContextVar

inside_step: ContextVar[bool] = ContextVar("inside_step", default=False)
