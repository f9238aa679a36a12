"""A diagram with its sizes and places, which is all that the template needs."""

from dataclasses import dataclass
from typing import NamedTuple
from unicodedata import east_asian_width

from langgraph.constants import END, START

from stepwell.server.console.picture.diagram import Diagram, Link, Node
from stepwell.server.console.picture.layout import lay_out
from stepwell.server.console.wording import clipped, step_name

_CHARACTER = 7.3  # Of a 12 px monospaced font, which is why labels are set in one.
_HEIGHT = 30
_TERMINAL = 14
_PADDING = 12
_MARK = 14


@dataclass
class Box:
    name: str
    label: str
    node: Node | None
    """None for the start and the end."""
    inner: "Picture | None"
    width: float
    height: float
    left: float = 0
    top: float = 0


class Picture(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[tuple[str, Link]]
    left_out: int


def draw(diagram: Diagram) -> Picture | None:
    diagram.trim()
    return _draw(diagram, (START, END))


def _draw(diagram: Diagram, terminals: tuple[str, ...]) -> Picture | None:
    """A subgraph is a picture in a box, whose border stands for its start and its end."""
    if not diagram.nodes:
        return None
    linked = {name for pair in diagram.links for name in pair}
    ends = [Box(name, "", None, None, _TERMINAL, _TERMINAL) for name in terminals if name in linked]
    boxes = {box.name: box for box in (*ends, *(_box(*named) for named in diagram.nodes.items()))}
    edges = [pair for pair in diagram.links if boxes.keys() >= set(pair)]
    # The steps that a graph starts with come first, so that it is its loops that point up.
    order = sorted(boxes, key=lambda name: name != START and (START, name) not in diagram.links)
    layout = lay_out({name: (boxes[name].width, boxes[name].height) for name in order}, edges)
    for name, box in boxes.items():
        place = layout.places[name]
        box.left, box.top = round(place.x - box.width / 2), round(place.y - box.height / 2)
    arrows = [(layout.paths[edge], diagram.links[edge]) for edge in edges]
    arrows.sort(key=lambda arrow: arrow[1].is_taken)  # The path taken is drawn on top.
    size = round(layout.width), round(layout.height)
    return Picture(*size, list(boxes.values()), arrows, diagram.left_out)


def _box(name: str, node: Node) -> Box:
    label = clipped(step_name(name), 26) + (
        f" \N{MULTIPLICATION SIGN}{node.visits}" * (node.visits > 1)
    )
    columns = sum(2 if east_asian_width(character) in "WF" else 1 for character in label)
    width = round(columns * _CHARACTER) + 2 * _PADDING + _MARK * (1 + len(node.kinds))
    if inner := node.inner and _draw(node.inner, ()):
        size = max(width, inner.width + 2 * _PADDING), _HEIGHT + inner.height + _PADDING
        return Box(name, label, node, inner, *size)
    return Box(name, label, node, None, width, _HEIGHT)
