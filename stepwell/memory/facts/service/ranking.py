"""How well a memory answers a query.

A turn often makes sense only among its neighbours ("Where did you go?" "Lisbon!"), so it borrows
from their matches. bench/memory.md names the data on which the weights were chosen.
"""

import re
from collections.abc import Mapping, Sequence

from stepwell.memory.facts.records import moment_at
from stepwell.memory.facts.service.query import Query
from stepwell.memory.index.points import Point, Scores

NEIGHBOURS = {-2: 1.0, -1: 0.5, 1: 0.75, 2: 0.25}
"""What a turn gains from the match of the one at each distance from it."""

_OWN = 4.0
_ANSWER = 1.5  # More from the turn before, if that asked a question.
_TOPIC, _TOPIC_REACH = 4.0, 8  # From the best match within so many turns.
_SUBSTANCE, _FULL_LENGTH = 1.5, 200
_SPEAKER = 2.5
_PERIOD = 4.5
_TELLS_WHEN = 2.5
# What `remember` stored has no neighbours. It scores as a full turn amid good company would.
_ALONE = _OWN + _TOPIC + _SUBSTANCE + sum(NEIGHBOURS.values()) / 2
_MOST = _ALONE + sum(NEIGHBOURS.values()) / 2 + _ANSWER

_TIME_WORDS = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|last|next|recently|since|just"
    r"|weekend|weeks?|months?|years?|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b",
    re.IGNORECASE,
)


def matches(scores: Mapping[str, Scores], depth: int) -> dict[str, float]:
    """Meaning and words in equal parts, each from 0 at the end of its ranking to 1 at the top."""
    cosine = _scaled([each.cosine for each in scores.values()], depth)
    bm25 = _scaled([each.bm25 for each in scores.values()], depth)
    return {id: (a + b) / 2 for id, a, b in zip(scores, cosine, bm25, strict=True)}


def rank(
    query: Query, points: Sequence[Point], match: Mapping[str, float]
) -> list[tuple[Point, float]]:
    """With scores from 0 to 1, the best first and, among equals, the newest."""
    sittings: dict[str, dict[int, tuple[float, bool]]] = {}
    for point in points:
        if "sitting" in point.payload and match.get(point.id):
            asks = any(mark in (point.text or "") for mark in "?\uff1f")
            turns = sittings.setdefault(point.payload["sitting"], {})
            turns[point.payload["position"]] = match[point.id], asks
    most = (
        _MOST
        + _SPEAKER * bool(query.speakers)
        + _PERIOD * bool(query.periods)
        + _TELLS_WHEN * query.asks_when
    )
    scored = []
    for point in points:
        own = match.get(point.id, 0.0)
        if "sitting" in point.payload:
            score = _as_turn(point, own, sittings.get(point.payload["sitting"], {}))
        else:
            score = _ALONE * own
        scored.append((point, (score + _circumstances(query, point)) / most))
    return sorted(scored, key=lambda pair: (-pair[1], -pair[0].payload["from"]))


def _scaled(values: list[float], depth: int) -> list[float]:
    ordered = sorted(values, reverse=True)
    floor = ordered[depth - 1] if len(ordered) >= depth else min([0.0, *ordered])
    if ordered and ordered[0] == floor:  # All alike: as good as each other, or all zero.
        return [float(value == floor > 0) for value in values]
    return [max(0.0, value - floor) / (ordered[0] - floor) for value in values]


def _as_turn(point: Point, own: float, others: Mapping[int, tuple[float, bool]]) -> float:
    position = point.payload["position"]
    score = _OWN * own + _SUBSTANCE * min(1, len(point.text or "") / _FULL_LENGTH)
    topic = own
    for place, (match, asks) in others.items():
        distance = place - position
        if abs(distance) <= _TOPIC_REACH:
            topic = max(topic, match)
            score += match * (NEIGHBOURS.get(distance, 0) + _ANSWER * (asks and distance == -1))
    return score + _TOPIC * topic


def _circumstances(query: Query, point: Point) -> float:
    payload, text = point.payload, point.text or ""
    score = 0.0
    if payload.get("speaker") in query.speakers:
        score += _SPEAKER
    elif query.names and (name := query.names.search(text)):
        if "speaker" not in payload:
            score += _SPEAKER
        elif re.match(r" ?\w", text[name.end() :]):  # Spoken of, not just greeted.
            score += _SPEAKER / 4
    # A fact's start is mostly when it was learnt, which says nothing of what it is about.
    if query.periods and payload["kind"] == "episode":
        said = moment_at(payload["from"])
        score += _PERIOD * max(period.nearness(said) for period in query.periods)
    if query.asks_when and ("speaker" not in payload or _TIME_WORDS.search(text)):
        score += _TELLS_WHEN
    return score
