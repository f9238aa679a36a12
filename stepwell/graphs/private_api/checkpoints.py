"""Every name of LangGraph's that is private or in beta, and that the checkpointer relies on."""

from collections.abc import Mapping
from typing import Any

from langgraph._internal._constants import NULL_TASK_ID
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.checkpoint.serde.types import _Transcript as Transcript
from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite

__all__ = [
    "NULL_TASK_ID",
    "DeltaSnapshot",
    "Transcript",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
    "delta_channels",
]


def delta_channels(metadata: Mapping[str, Any]) -> set[str]:
    """The `DeltaChannel`s that have no snapshot in the checkpoint with this metadata."""
    return set(metadata.get("counters_since_delta_snapshot") or ())
