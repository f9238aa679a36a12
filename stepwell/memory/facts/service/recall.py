"""Finding the memories that answer a query."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from stepwell.core.memories import Memory
from stepwell.memory.facts.messages import Recall
from stepwell.memory.facts.records import (
    holding_at,
    micros,
    owned_by,
    owner_id,
    place_id,
    to_record,
)
from stepwell.memory.facts.service import ranking
from stepwell.memory.facts.service.query import read_query
from stepwell.memory.facts.service.versions import without_superseded
from stepwell.memory.index.collection import Collection
from stepwell.memory.index.filters import Equals, Filter, OneOf, Range, all_of
from stepwell.memory.index.points import Point

_DEPTH = 100
_SPEAKERS = 50
_LENDERS = 20
"""How many of the best matches have their neighbours fetched."""


async def recall(points: Collection, request: Recall) -> list[Memory]:
    now = request.as_of or datetime.now(UTC)
    owners = [owner_id(request.tenant, None, group) for group in request.groups]
    if request.user is not None:
        owners.append(owner_id(request.tenant, request.user))
    owned = owned_by(*owners)
    where = all_of(owned, holding_at(micros(now)))
    if request.kind:
        where = all_of(where, Equals("kind", request.kind))

    speakers = await points.distinct("speaker", owned, limit=_SPEAKERS)
    query = read_query(request.query, speakers, now)
    depth = max(_DEPTH, request.k)
    scores = await points.scores(query.topic, where, depth=depth, corpus=owned)
    if query.periods and len(scores) >= depth:
        # What was said at the time may match too faintly to be among the best of all time.
        then = [Range("from", gte=micros(start), lt=micros(end)) for start, end in query.periods]
        at_the_time = Filter(must=[where], any=then)
        scores |= await points.scores(query.topic, at_the_time, depth=request.k, corpus=owned)

    match = ranking.matches(scores, depth)
    found = await points.get(sorted(match, key=lambda id: -match[id]))
    found += await _neighbours(points, where, found, match)
    found = await without_superseded(points, found, micros(now))
    return [
        to_record(point).memory().model_copy(update={"score": score})
        for point, score in ranking.rank(query, found, match)[: request.k]
    ]


async def _neighbours(
    points: Collection, where: Filter, best_first: Sequence[Point], match: Mapping[str, float]
) -> list[Point]:
    turns = [point.payload for point in best_first if "sitting" in point.payload]
    wanted = {
        place_id(turn["sitting"], turn["position"] - distance)
        for turn in turns[:_LENDERS]
        for distance in ranking.NEIGHBOURS
    } - {turn["place"] for turn in turns}
    if not wanted:
        return []
    nearby = points.scroll(all_of(OneOf("place", list(wanted)), where))
    return [point async for point in nearby if point.id not in match]
