"""How near a model's replies come to the approved ones."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from stepwell.core.errors import InvalidInputError
from stepwell.core.json.schemas import misfit
from stepwell.improve.tuning.data.examples import wording
from stepwell.improve.tuning.judging.verdict import Measure
from stepwell.models.adapter_chat import json_in

Schema = dict[str, Any] | None


def compare_replies(
    approved: Sequence[str], before: Sequence[str], after: Sequence[str], schema: Schema
) -> list[Measure]:
    """Agreement and validity. The first decides, since one valid reply to all is no better."""

    def agreements(replies: Sequence[str]) -> list[float]:
        return [agreement(*pair, schema) for pair in zip(replies, approved, strict=True)]

    measures = [Measure.of("agreement", agreements(before), agreements(after))]
    if structured := [at for at, text in enumerate(approved) if structure_of(text) is not None]:
        validities = (
            [float(is_valid(replies[at], approved[at], schema)) for at in structured]
            for replies in (before, after)
        )
        measures.append(Measure.of("valid JSON", *validities))
    return measures


def structure_of(text: str) -> dict[str, Any] | list[Any] | None:
    try:
        value = json_in(text)
    except InvalidInputError:
        return None
    return value if isinstance(value, dict | list) else None


def is_valid(reply: str, approved: str, schema: Schema) -> bool:
    """Whether a reply fits the schema, or without one has just the approved reply's fields."""
    given, wanted = structure_of(reply), structure_of(approved)
    if given is None:
        return False
    if schema:
        return misfit(given, schema) is None
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys()
    return type(given) is type(wanted)


def agreement(reply: str, approved: str, schema: Schema) -> float:
    """The share of fields that are right, or for prose the overlap of words (F1)."""
    given, wanted = structure_of(reply), structure_of(approved)
    if wanted is None:
        ours, theirs = (Counter(wording(text).split()) for text in (reply, approved))
        return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)
    if not is_valid(reply, approved, schema):
        return 0
    if isinstance(given, dict) and isinstance(wanted, dict) and wanted:
        return sum(key in given and given[key] == wanted[key] for key in wanted) / len(wanted)
    return float(given == wanted)
