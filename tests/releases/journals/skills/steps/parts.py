"""What the shapes are made of."""

from typing import Annotated, Any, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages

from stepwell import effect

from .ledger import note


class State(TypedDict, total=False):
    shape: str
    what: str
    messages: Annotated[list[AnyMessage], add_messages]
    result: Any


class Job(TypedDict, total=False):
    what: str
    result: Any


builder = StateGraph(State)


def shape(function=None, **options):
    """A step of the top graph, which runs when the input names it."""
    if function is None:
        return lambda function: shape(function, **options)
    builder.add_node(function, **options)
    return function


def chain(*steps, **options):
    graph = StateGraph(Job).add_sequence(steps)
    return graph.add_edge(START, steps[0].__name__).compile(**options)


@effect
async def call(what):
    return note(what)


@effect
def call_sync(what):
    return note(what)
