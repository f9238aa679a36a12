"""What the SDK's `assistants` tell of a skill's live graph: its drawing, schemas and subgraphs."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Query
from langgraph.graph import StateGraph

from stepwell.client.internal.values import Program
from stepwell.core.errors import NotFoundError
from stepwell.core.json.plain import plain
from stepwell.core.process import budget
from stepwell.graphs.loading.importing import blaming
from stepwell.graphs.loading.inputs import described, input_schema
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.routing import api_router
from stepwell.server.langgraph.listing import Json, Shown

router = api_router("/assistants/{assistant_id}", "assistants")

_Depth = Annotated[str, Query(pattern=r"^([Tt]rue|[Ff]alse|[0-9]{1,2})$")]


@router.get("/graph")
async def get_graph(caller: Asking, assistant_id: str, xray: _Depth = "false") -> Json:
    """`xray` opens the subgraphs: all of them, or so many levels."""
    depth = int(xray) if xray.isdigit() else xray.lower() == "true"
    return await _describe(
        caller, assistant_id, lambda program: program.graph.get_graph(xray=depth).to_json()
    )


@router.get("/schemas")
async def get_schemas(caller: Asking, assistant_id: str) -> Json:
    return await _describe(caller, assistant_id, lambda program: _schemas(program, program.graph))


@router.get("/subgraphs")
async def list_subgraphs(caller: Asking, assistant_id: str, recurse: bool = False) -> Json:
    return await _describe(caller, assistant_id, lambda program: _subgraphs(program, recurse))


@router.get("/subgraphs/{namespace}")
async def get_subgraph(
    caller: Asking, assistant_id: str, namespace: str, recurse: bool = False
) -> Json:
    def chosen(program: Program) -> Shown:
        everything = _subgraphs(program, recurse=True)
        if namespace not in everything:
            known = ", ".join(everything) or "none"
            raise NotFoundError(f"There is no subgraph {namespace!r:.140}. The skill has: {known}.")
        return {
            name: schemas
            for name, schemas in everything.items()
            if name == namespace or (recurse and name.startswith(f"{namespace}|"))
        }

    return await _describe(caller, assistant_id, chosen)


async def _describe(caller: Caller, assistant_id: str, tell: Callable[[Program], Shown]) -> Json:
    async def work() -> Json:
        async with _program(caller, assistant_id) as program:
            skill = program.skill
            with blaming(skill.folder.name, skill.root, "cannot be described"):
                return Json(plain(tell(program)))

    return await budget.aside(work())


@asynccontextmanager
async def _program(caller: Caller, assistant_id: str) -> AsyncIterator[Program]:
    assistant = await caller.assistant(assistant_id)
    live = await caller.app.library.resolve(assistant.skill)
    loaded = await caller.app.state_reader.program(live.digest)
    request = {"input": None, "config": assistant.config, "context": assistant.context or None}
    async with loaded.configured(loaded.request(request)) as program:
        yield program


def _subgraphs(program: Program, recurse: bool) -> Shown:
    found = program.graph.get_subgraphs(recurse=recurse)
    return {name: _schemas(program, subgraph) for name, subgraph in found}


def _schemas(program: Program, graph: Any) -> Shown:
    builder = getattr(graph, "builder", None)
    has_state = isinstance(builder, StateGraph)
    is_local = hasattr(graph, "channels")  # A `RemoteGraph` can be a subgraph too.
    context = described(graph.context_schema) if is_local else None
    output = graph.builder.output_schema if has_state else is_local and graph.OutputType
    return {
        "graph_id": program.skill.folder.name,
        "input_schema": input_schema(graph) if is_local else None,
        "output_schema": described(output or None),
        "state_schema": described(graph.builder.state_schema) if has_state else None,
        "config_schema": context,
        "context_schema": context,
    }
