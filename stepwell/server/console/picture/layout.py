"""Placing boxes in rows from top to bottom, with edges that pass between them.

Sugiyama's method: turn loops round, put each box below those that lead to it, give a long edge a
waypoint in each row that it crosses, then order and shift each row towards its neighbours.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean

Pair = tuple[str, str]
Point = tuple[float, float]

_ROW_GAP = 26
_GAP = 18
_PORT_GAP = 16
_LOOP = 26
_SWEEPS = 8


@dataclass(eq=False)
class Place:
    """Of a box or a waypoint. `x` and `y` are its centre."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    has_loop: bool = False
    above: list["Place"] = field(default_factory=list)
    below: list["Place"] = field(default_factory=list)

    @property
    def right(self) -> float:
        """How far it reaches to the right of `x`."""
        return self.width / 2 + _LOOP * self.has_loop


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    places: dict[str, Place]
    paths: dict[Pair, str]
    """In SVG's notation, each from its source to its target."""


def lay_out(sizes: Mapping[str, Point], edges: Sequence[Pair]) -> Layout:
    """Boxes that come earlier in `sizes` are put higher, where a loop leaves the choice."""
    places = {name: Place(*size, has_loop=(name, name) in edges) for name, size in sizes.items()}
    downward = _downward(list(sizes), [edge for edge in edges if edge[0] != edge[1]])
    ranks = _ranks(list(sizes), list(downward.values()))
    rows: list[list[Place]] = [[] for _ in range(max(ranks.values()) + 1)]
    for name, place in places.items():
        rows[ranks[name]].append(place)
    chains = {}
    for edge, (top, bottom) in downward.items():
        waypoints = [Place() for _ in range(ranks[top] + 1, ranks[bottom])]
        for rank, waypoint in enumerate(waypoints, ranks[top] + 1):
            rows[rank].append(waypoint)
        chains[edge] = chain = [places[top], *waypoints, places[bottom]]
        for upper, lower in pairwise(chain):
            upper.below.append(lower)
            lower.above.append(upper)
    width, height = _spread(rows), _stack(rows)
    paths = {edge: _loop(places[edge[0]]) for edge in edges if edge[0] == edge[1]}
    for edge, points in _routes(chains).items():
        paths[edge] = _curve(points if downward[edge] == edge else points[::-1])
    return Layout(width, height, places, paths)


def _downward(names: list[str], edges: list[Pair]) -> dict[Pair, Pair]:
    """Each edge as it is drawn: reversed, if it leads back to a box on the way to it."""
    targets = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    seen: set[str] = set()
    backward = set()

    def descend(name: str, way: frozenset[str]) -> None:
        seen.add(name)
        for target in targets[name]:
            if target in way:
                backward.add((name, target))
            elif target not in seen:
                descend(target, way | {target})

    for name in names:
        if name not in seen:
            descend(name, frozenset([name]))
    return {edge: edge[::-1] if edge in backward else edge for edge in edges}


def _ranks(names: list[str], edges: list[Pair]) -> dict[str, int]:
    sources: dict[str, list[str]] = {name: [] for name in names}
    for source, target in edges:
        sources[target].append(source)
    ranks: dict[str, int] = {}
    for name in TopologicalSorter(sources).static_order():
        ranks[name] = max((ranks[source] + 1 for source in sources[name]), default=0)
    return ranks


def _spread(rows: list[list[Place]]) -> float:
    """The last sweep goes down, so that a chain of single steps ends up straight."""
    for sweep in range(_SWEEPS + 1):
        is_down = sweep % 2 == 0
        for row in rows if is_down else reversed(rows):
            for place in row:
                if neighbours := place.above if is_down else place.below:
                    place.x = fmean(each.x for each in neighbours)
            row.sort(key=lambda place: place.x)
            _part(row)
    everything = [place for row in rows for place in row]
    left = min(place.x - place.width / 2 for place in everything)
    for place in everything:
        place.x -= left
    return max(place.x + place.right for place in everything)


def _part(row: list[Place]) -> None:
    """Move overlapping neighbours apart, each run of them about its own middle."""
    gaps = (left.right + _GAP + right.width / 2 for left, right in pairwise(row))
    offsets = list(accumulate(gaps, initial=0.0))
    runs: list[list[float]] = []
    for place, offset in zip(row, offsets, strict=True):
        runs.append([place.x - offset])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    starts = (start for run in runs for start in [fmean(run)] * len(run))
    for place, start, offset in zip(row, starts, offsets, strict=True):
        place.x = start + offset


def _stack(rows: list[list[Place]]) -> float:
    top = 0.0
    for row in rows:
        height = max(place.height for place in row)
        for place in row:
            place.y = top + height / 2
            place.height = place.height or height  # A waypoint runs the height of its row.
        top += height + _ROW_GAP
    return top - _ROW_GAP


def _routes(chains: Mapping[Pair, list[Place]]) -> dict[Pair, list[Point]]:
    """Edges that share a side of a box get a port each, in the order of where they lead."""
    sides: dict[Hashable, list[tuple[float, Pair]]] = defaultdict(list)
    for edge, chain in chains.items():
        sides[chain[0], 1].append((chain[1].x, edge))
        sides[chain[-1], -1].append((chain[-2].x, edge))

    def port(place: Place, side: int, edge: Pair) -> Point:
        sharing = [each for _, each in sorted(sides[place, side])]
        gap = min(_PORT_GAP, place.width / (len(sharing) + 1))
        shift = (sharing.index(edge) - (len(sharing) - 1) / 2) * gap
        return place.x + shift, place.y + side * place.height / 2

    return {
        edge: [
            port(first, 1, edge),
            *((way.x, way.y + side * way.height / 2) for way in waypoints for side in (-1, 1)),
            port(last, -1, edge),
        ]
        for edge, (first, *waypoints, last) in chains.items()
    }


def _curve(points: Sequence[Point]) -> str:
    """It ends straight, so that the arrow's head points into the box."""
    *way, (end_x, end_y) = points
    way.append((end_x, end_y - (6 if end_y > way[-1][1] else -6)))
    bends = (
        f"C{x0:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {(y0 + y1) / 2:.0f} {x1:.0f} {y1:.0f}"
        for (x0, y0), (x1, y1) in pairwise(way)
    )
    return f"M{way[0][0]:.0f} {way[0][1]:.0f}{''.join(bends)}V{end_y:.0f}"


def _loop(place: Place) -> str:
    reach = _LOOP - 4
    return f"M{place.x + place.width / 2:.0f} {place.y + 8:.0f}h6c{reach} 0 {reach} -16 0 -16h-6"
