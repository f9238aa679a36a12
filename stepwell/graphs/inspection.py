"""Importing and compiling a skill, to learn whether it can run and what it takes."""

from langgraph.constants import START
from langgraph.graph import StateGraph

from stepwell.graphs.inputs import input_schema
from stepwell.graphs.loading import blaming, load
from stepwell.skills.folder import SkillFolder
from stepwell.skills.version import Inspection


def inspect_skill(folder: SkillFolder) -> Inspection:
    loaded = load(folder)
    if loaded.graph is None:
        return Inspection()
    with blaming(folder.name, loaded.root, "does not compile"):
        graph = loaded.graph.compile() if isinstance(loaded.graph, StateGraph) else loaded.graph
    return Inspection(
        input_schema=input_schema(graph), nodes=[node for node in graph.nodes if node != START]
    )
