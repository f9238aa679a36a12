"""The private names that Stepwell imports.

This module can be imported even if one is gone. `compatibility.check` then refuses the library.
"""

from typing import TYPE_CHECKING

ERROR_HANDLER = "__error_handler__"
"""What the name of a step's error handler starts with."""
TOOL_CALL_ID = "lc_tool_call_id"
"""In the metadata of a tool that a `ToolNode` calls."""
REMOTE_RESUMING, REMOTE_ANSWERS = "__pregel_resuming", "__pregel_resume_map"
"""In the config that a `RemoteGraph` sends, whichever LangGraph is installed here."""

import_error: ImportError | None = None
try:
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools.base import _format_output as format_tool_output
    from langchain_core.tools.base import _handle_tool_error as handle_tool_error
    from langgraph._internal._config import (
        ensure_config,
        patch_config,
        patch_configurable,
        recast_checkpoint_ns,
    )
    from langgraph._internal._constants import (
        CONFIG_KEY_CALL,
        CONFIG_KEY_CHECKPOINT_MAP,
        CONFIG_KEY_CHECKPOINT_NS,
        CONFIG_KEY_CHECKPOINTER,
        CONFIG_KEY_RESUMING,
        CONFIG_KEY_RUNTIME,
        CONFIG_KEY_SCRATCHPAD,
        CONFIG_KEY_SEND,
        CONFIG_KEY_STREAM,
        INPUT,
        INTERRUPT,
        NO_WRITES,
        NULL_TASK_ID,
        OVERWRITE,
        PUSH,
        RESUME,
        RETURN,
        ROOT,
        TASKS,
    )
    from langgraph._internal._runnable import RunnableSeq
    from langgraph.channels.transcript import TranscriptChannel
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
    from langgraph.graph.state import _CHANNEL_BRANCH_TO as BRANCH_TO
    from langgraph.graph.state import _DEFAULT_ERROR_HANDLER_NODE as DEFAULT_ERROR_HANDLER
    from langgraph.pregel import _executor as executor
    from langgraph.pregel import _loop as loop
    from langgraph.pregel import _runner as runner
    from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop
    from langgraph.pregel._messages import (
        StreamMessagesHandler,
        ensure_message_ids,
        graph_namespace,
    )
    from langgraph.pregel._runner import FuturesDict, PregelRunner
    from langgraph.pregel._tools import StreamToolCallHandler
    from langgraph.pregel._write import ChannelWrite
    from langgraph.types import _interrupt_id as interrupt_id
except ImportError as error:
    import_error = error

if import_error and not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """A stand-in, with which the modules that import the name get as far as the check."""
        if name.startswith("_"):
            raise AttributeError(name)
        return type(name, (), {})
