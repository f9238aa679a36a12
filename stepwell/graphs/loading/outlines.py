"""A graph's steps and edges, kept with its version so that drawing it runs none of its code."""

from collections.abc import Iterator
from typing import Any

from langgraph.constants import START
from langgraph.graph import StateGraph

from stepwell.skills.library.version import Edge, Outline


def outline_of(graph: Any) -> Outline:
    """An @entrypoint declares one step and no edges. Its tasks show only once they run."""
    builder = getattr(graph, "builder", None)
    nodes = {name: node for name, node in getattr(graph, "nodes", {}).items() if name != START}
    inner = {name: outline_of(node.subgraphs[0]) for name, node in nodes.items() if node.subgraphs}
    if not isinstance(builder, StateGraph):
        return Outline(steps=list(nodes), edges=[Edge(START, name) for name in nodes], inner=inner)
    return Outline(steps=list(nodes), edges=sorted(set(_edges(builder))), inner=inner)


def _edges(builder: StateGraph[Any, Any, Any, Any]) -> Iterator[Edge]:
    yield from (Edge(source, target) for source, target in builder.edges)
    for sources, target in builder.waiting_edges:
        yield from (Edge(source, target) for source in sources)
    for source, branches in builder.branches.items():
        for branch in branches.values():
            yield from (Edge(source, target, True) for target in (branch.ends or {}).values())
    for source, node in builder.nodes.items():
        targets = [*(node.ends or ()), *filter(None, [node.error_handler_node])]
        yield from (Edge(source, target, True) for target in targets)
