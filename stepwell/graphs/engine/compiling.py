"""From a loaded skill to a graph that any number of runs can share."""

from collections.abc import Iterator
from typing import Any

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from stepwell.core.errors import SkillError
from stepwell.graphs.agent.graph import with_graph
from stepwell.graphs.loading.importing import LoadedSkill, blaming
from stepwell.graphs.step.context import ContextNode

CompiledGraph = Pregel[Any, Any, Any, Any]


def compile_skill(skill: LoadedSkill) -> CompiledGraph:
    """The graph has no checkpointer or store: each run brings its own."""
    name = skill.folder.name
    source: Any = with_graph(skill).graph
    with blaming(name, skill.root, "does not compile"):
        graph: CompiledGraph = source.compile() if isinstance(source, StateGraph) else source
    for owner, step, node in _context_nodes(graph):
        if node.into not in owner.builder.channels:
            raise SkillError(
                f"Skill {name!r}, step {step!r}: into={node.into!r} is not a state key.",
                f"Add it to the state, or use one of: {', '.join(owner.builder.channels)}.",
            )
    return graph.copy({"checkpointer": None, "store": None, "auto_validate": False})


def context_keys(graph: CompiledGraph) -> frozenset[str]:
    """The keys of the thread's state that `recall_node` and `retrieve_node` fill."""
    return frozenset(node.into for _, _, node in _context_nodes(graph)).intersection(graph.channels)


def _context_nodes(
    graph: object,
) -> Iterator[tuple[CompiledStateGraph[Any, Any, Any, Any], str, ContextNode]]:
    if not isinstance(graph, CompiledStateGraph):
        return
    for step, node in graph.nodes.items():
        if isinstance(node.bound, ContextNode):
            yield graph, step, node.bound
        for subgraph in node.subgraphs:
            yield from _context_nodes(subgraph)
