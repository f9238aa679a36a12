from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, NewType, NotRequired, TypedDict

from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from stepwell.runtime.serialization.classes import schema_types

if TYPE_CHECKING:
    from decimal import Decimal


class Color(enum.Enum):
    RED = 1


class Point(NamedTuple):
    color: Literal[Color.RED]


Corner = NewType("Corner", Point)


@dataclass
class Shape:
    area: Decimal
    corners: dict[str, Corner]
    inside: Shape | None


class Drawing(BaseModel):
    pages: list[Drawing] = []


class Outer(TypedDict):
    drawings: Annotated[Sequence[Drawing], operator.add]


class Inner(TypedDict):
    shape: NotRequired[Shape]


def one_step(state, step):
    return StateGraph(state).add_node("step", step).add_edge(START, "step").compile()


def test_classes_are_found_at_any_depth_and_in_subgraphs():
    inner = one_step(Inner, lambda state: state)

    assert schema_types(one_step(Outer, lambda state: state)) == {Drawing}
    assert schema_types(one_step(Outer, inner)) == {Drawing, Shape, Point, Color}


def test_annotations_of_an_entrypoint_are_followed():
    @entrypoint()
    async def draw(drawing: Drawing, *, previous: Color | None = None) -> int: ...

    @entrypoint()
    def pick(count: int) -> entrypoint.final[int, Point]: ...

    assert schema_types(draw) == {Drawing, Color}
    assert {Point, Color} <= schema_types(pick)
