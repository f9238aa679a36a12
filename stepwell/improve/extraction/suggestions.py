"""Work that the assistant has done by hand several times, and that no skill does."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from difflib import SequenceMatcher
from statistics import mode

from pydantic import BaseModel

from stepwell.client.app import App
from stepwell.improve.extraction.inference.actions import fold
from stepwell.improve.extraction.sources.recordings import (
    COMMANDS,
    MOST_CALLS,
    Call,
    Recording,
    redaction_for,
)
from stepwell.improve.extraction.sources.runs import recordings_of
from stepwell.improve.extraction.writing import prose
from stepwell.runtime.records import Run
from stepwell.skills.reading.names import ASSISTANT

_ALIKE = 0.6
_RUNS_TO_EXTRACT = 10
_ROUTED = 3

Outline = tuple[str, ...]


class Suggestion(BaseModel):
    name: str
    count: int
    steps: list[str]
    """The tools of its most common form, without fixes."""
    requests: list[str]
    tokens: int
    """What the model spent on these runs, which a graph would not."""
    last_at: datetime
    runs: list[str]
    """The ones to extract from: newest first, and one of each form before a second of any."""


async def suggest(app: App, *, least: int, limit: int) -> tuple[list[Suggestion], list[str]]:
    """Work that could be a skill, and notes on what routing, which can err, has a skill for."""
    runs = {r.id: r for r in await app.runs.list(skill=ASSISTANT, status="succeeded", limit=limit)}
    worked = [r for r in recordings_of(runs.values()) if 1 < len(r.calls) <= MOST_CALLS]
    suggestions, notes = [], []
    for outline, group in _groups([each for each in worked if not each.calls[-1].failed]).items():
        if len(group) < least or _only_calls_a_skill(group):
            continue
        found = _suggestion(outline, group, [runs[each.source] for each in group])
        if skill := await _fitting_skill(app, group):
            notes.append(
                f"{found.name} ({found.count} times) is left out, since its requests route to the "
                f"skill {skill}. If that does other work, give it `counter_examples` in skill.toml."
            )
        else:
            suggestions.append(found)
    return sorted(suggestions, key=lambda each: -each.count), notes


def _groups(recordings: Sequence[Recording]) -> dict[Outline, list[Recording]]:
    """The most common outlines gather those that are like them."""
    outlines = [tuple(_label(action.call) for action in fold(each)) for each in recordings]
    leaders: dict[Outline, Outline] = {}
    groups: dict[Outline, list[Recording]] = {}
    for outline, _ in Counter(outlines).most_common():
        alike = (g for g in groups if SequenceMatcher(None, g, outline).ratio() >= _ALIKE)
        leaders[outline] = next(alike, outline)
        groups.setdefault(leaders[outline], [])
    for outline, recording in zip(outlines, recordings, strict=True):
        groups[leaders[outline]].append(recording)
    return groups


def _label(call: Call) -> str:
    """A call's name in an outline. A tool that runs anything is known by what it runs."""
    names = sorted(call.arguments.keys() & COMMANDS - {"code"})
    return " ".join([call.callee, *(str(call.arguments[n]).partition(" ")[0] for n in names[:1])])


def _only_calls_a_skill(group: Sequence[Recording]) -> bool:
    called = {call.tool for recording in group for call in recording.calls}
    return len(called) == 1 and min(called).startswith("skill_")


async def _fitting_skill(app: App, group: Sequence[Recording]) -> str | None:
    """The skill that does this work. One that the work calls on does not do all of it."""
    called = {call.tool for recording in group for call in recording.calls}
    asked = [each.request[:1000] for each in group if each.request][:_ROUTED]
    routed = [(await app.skills.route(request)).skill for request in asked]
    fitting = [it for it in routed if it not in (None, ASSISTANT) and f"skill_{it}" not in called]
    return mode(fitting) if 2 * len(fitting) > len(asked) else None


def _suggestion(outline: Outline, group: Sequence[Recording], runs: Sequence[Run]) -> Suggestion:
    seen: Counter[Outline] = Counter()
    turns = {}
    for recording in group:
        form = tuple(call.tool for call in recording.calls)
        turns[recording.source] = seen[form]
        seen[form] += 1
    shown = group[:_RUNS_TO_EXTRACT]
    redaction = redaction_for(shown)
    requests = prose.requests(shown, redaction)
    return Suggestion(
        name=prose.name_for(requests, shown[0].calls[-1].tool),
        count=len(group),
        steps=redaction.apply(outline),
        requests=requests,
        tokens=sum(run.tokens for run in runs),
        last_at=runs[0].created_at,
        runs=sorted(turns, key=turns.__getitem__)[:_RUNS_TO_EXTRACT],
    )
