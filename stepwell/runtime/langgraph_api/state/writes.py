"""From a client's values to writes that the state is known to take."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.graph import StateGraph
from pydantic import BaseModel

from stepwell.core.errors import InvalidInputError, StepwellError, describe
from stepwell.core.json.schemas import misfit
from stepwell.graphs.loading.inputs import update_schema
from stepwell.graphs.private_api.checkpoints import (
    Writes,
    amendments_in,
    as_overwrite,
    preview,
    stacked,
)
from stepwell.graphs.private_api.names import ROOT, ensure_message_ids
from stepwell.runtime.runs.state_views import View


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Whatever a reducer, a validator or an edge raises here, it raises at the client's values."""
    try:
        yield
    except StepwellError:
        raise
    except Exception as error:
        cause = " ".join(describe(error).partition("\nFor troubleshooting")[0].split())
        raise InvalidInputError(
            f"The state does not take the update: {cause.rstrip('.'):.600}.", "Correct it."
        ) from error


def check_values(view: View, values: Any) -> None:
    """LangGraph would drop a key that it does not know, and store a value of the wrong type."""
    builder = getattr(view.graph, "builder", None)
    if not isinstance(builder, StateGraph):
        raise InvalidInputError(
            f"Skill {view.program.skill.folder.name!r} is an @entrypoint, which has no state to "
            "edit.",
            "Answer its question, or submit a new run.",
        )
    keys = list(builder.channels)
    if values is None or keys == [ROOT]:
        return
    if not isinstance(values, dict) or values.keys() - keys:
        raise InvalidInputError(
            f"The values are {values!r:.120}.", f"Give an object with some of: {', '.join(keys)}."
        )
    whole = {key: found.value for key, value in values.items() if (found := as_overwrite(value))}
    if fault := misfit(values | whole, update_schema(builder, overwritten=whole)):
        raise InvalidInputError(f"The values do not fit the state: {fault}.", "Correct them.")


def earlier_amendment(saved: CheckpointTuple | None) -> Writes:
    return amendments_in(saved.pending_writes if saved else None)


async def amendment(view: View, saved: CheckpointTuple | None, values: Any) -> Writes:
    is_root = ROOT in view.graph.channels and values is not None
    return await tried(view, saved, [(ROOT, values)] if is_root else [*(values or {}).items()])


async def tried(view: View, saved: CheckpointTuple | None, update: Writes) -> Writes:
    """Writes that do what the checkpoint's earlier amendment does, and then apply `update`.

    They are tried first, since a write that the state refuses would fail every later read.
    """
    if saved is None:
        saved = CheckpointTuple(view.at(), empty_checkpoint(), {"step": -1})
    channels, new = view.graph.channels, copy.deepcopy(update)
    with as_bad_input():
        ensure_message_ids(channels, new)
        writes = stacked(channels, earlier_amendment(saved), new)
        state = await preview(view.graph, view.checkpointer, saved, writes)
        _validate(view, state.values)
    return writes


def _validate(view: View, values: dict[str, Any]) -> None:
    schema = view.graph.builder.state_schema  # type: ignore[attr-defined]
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema(**{key: value for key, value in values.items() if key in schema.model_fields})
