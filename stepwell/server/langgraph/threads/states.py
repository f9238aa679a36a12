"""The SDK's `threads.get_state`, `get_history` and `update_state`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Query
from langgraph.types import StateSnapshot, StateUpdate
from pydantic import Field

from stepwell.client.internal.values import Summary, View, no_such_checkpoint
from stepwell.core.errors import InvalidInputError
from stepwell.core.process import budget
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.responses import Add, Json, JsonList, encoded
from stepwell.server.http.routing import Body, api_router
from stepwell.server.langgraph.listing import MOST, MOST_SELECTED, Shown
from stepwell.server.langgraph.runs.options import Place
from stepwell.server.langgraph.snapshots import OpenQuestions, shown_place, shown_state
from stepwell.server.langgraph.threads.threads import open_thread
from stepwell.server.steering import Steering

router = api_router("/threads/{thread_id}", "threads")

_FIELDS = r"values(\..+)?|next|tasks|checkpoint|metadata|created_at|parent_checkpoint|interrupts"
_Selected = Annotated[str, Field(pattern=f"^({_FIELDS})$")]
_Select = Annotated[list[_Selected], Field(max_length=MOST_SELECTED)] | None


class StateQuery(Body):
    checkpoint: Place | None = None
    subgraphs: bool | None = None
    select: _Select = None


class _Config(Body):
    configurable: Place


class HistoryQuery(Body):
    limit: int = Field(10, ge=1, le=MOST)
    before: str | Place | _Config | None = None
    metadata: dict[str, Any] | None = None
    checkpoint: Place | None = None
    """Its namespace chooses a subgraph's history, and its id one state alone."""
    select: _Select = None

    @property
    def before_id(self) -> str | None:
        place = self.before.configurable if isinstance(self.before, _Config) else self.before
        return place.checkpoint_id if isinstance(place, Place) else place


class StateChange(Body):
    values: Any = None
    as_node: str | None = None
    checkpoint: Place | None = None
    checkpoint_id: str | None = None


@router.get("/state")
async def get_state(
    caller: Asking,
    thread_id: str,
    subgraphs: bool = False,
    select: Annotated[_Select, Query()] = None,
) -> Json:
    return await query_state(caller, thread_id, StateQuery(subgraphs=subgraphs, select=select))


@router.get("/state/{checkpoint_id}")
async def get_state_at(
    caller: Asking,
    thread_id: str,
    checkpoint_id: str,
    subgraphs: bool = False,
    select: Annotated[_Select, Query()] = None,
) -> Json:
    place = Place(checkpoint_id=checkpoint_id)
    query = StateQuery(checkpoint=place, subgraphs=subgraphs, select=select)
    return await query_state(caller, thread_id, query)


@router.post("/state/checkpoint")
async def query_state(caller: Asking, thread_id: str, body: StateQuery) -> Json:
    await caller.rules.thread(thread_id, "read")
    thread = await open_thread(caller, thread_id)
    place = _within(thread, body.checkpoint)

    async def work() -> Json:
        config: Any = {"configurable": {"thread_id": thread.id}}
        state = StateSnapshot({}, (), config, None, None, None, (), ())
        questions = OpenQuestions((), ())
        if thread.version:
            async with _viewing(caller, thread, thread.version, place) as (view, questions):
                state = await view.state(place.checkpoint_id, subgraphs=bool(body.subgraphs))
        if place.checkpoint_id and state.metadata is None:
            raise no_such_checkpoint(thread.id, place.checkpoint_id)
        return await budget.compute(lambda: Json(_shown(state, questions, body.select)))

    return await budget.aside(work())


@router.post("/history")
async def get_history(caller: Asking, thread_id: str, body: HistoryQuery) -> JsonList:
    """Newest first."""
    await caller.rules.thread(thread_id, "read")
    thread = await open_thread(caller, thread_id)
    place, before, left = _within(thread, body.checkpoint), body.before_id, body.limit

    async def next_state(view: View, questions: OpenQuestions) -> bytes:
        """One at a time, since LangGraph decodes all that it is asked for before it gives any."""
        nonlocal before, left
        options: dict[str, Any] = {"filter": body.metadata, "before": before and view.at(before)}
        found = [state async for state in view.history(place.checkpoint_id, limit=1, **options)]
        if not found:
            left = 0
            return b""
        before, left = found[0].config["configurable"]["checkpoint_id"], left - 1
        return await budget.compute(lambda: encoded(_shown(found[0], questions, body.select)))

    async def fill(add: Add) -> None:
        if thread.version:
            async with _viewing(caller, thread, thread.version, place) as (view, questions):
                while left:
                    await add(next_state(view, questions))

    return JsonList(lambda add: budget.aside(fill(add)))


@router.post("/state")
async def update_state(caller: Asking, thread_id: str, body: StateChange) -> Json:
    thread = await open_thread(caller, thread_id)
    place = _within(thread, body.checkpoint)
    if thread.run and thread.status != "idle":
        await caller.run_to_steer(thread.run)
    update = StateUpdate(body.values, body.as_node)
    checkpoint = place.checkpoint_id or body.checkpoint_id
    check = (await Steering.of(caller, thread.id)).edit_check
    work = caller.app.state_editor.update(
        thread, [[update]], place.checkpoint_ns, checkpoint, check
    )
    changed = shown_place(await budget.aside(work))
    # The JavaScript SDK expects a config, and the Python one a checkpoint.
    return Json({"checkpoint": changed, "configurable": changed})


@asynccontextmanager
async def _viewing(
    caller: Caller, thread: Summary, version: str, place: Place
) -> AsyncIterator[tuple[View, OpenQuestions]]:
    async with caller.app.state_reader.as_last_run(thread, version) as root:
        with root.blaming("cannot show its state"):
            view = root.inside(place.checkpoint_ns)
            yield view, await OpenQuestions.of(caller.app, thread, root)


def _within(thread: Summary, place: Place | None) -> Place:
    if place and place.thread_id not in (None, thread.id):
        raise InvalidInputError(
            "The checkpoint has another thread_id than the path.", "Leave it out."
        )
    return place or Place()


def _shown(snapshot: StateSnapshot, questions: OpenQuestions, fields: _Select) -> Shown:
    state = shown_state(snapshot, questions)
    if not fields:
        return state
    shown = {name: state[name] for name in fields if name in state}
    keys = {name.removeprefix("values.") for name in fields if name.startswith("values.")}
    if keys and "values" not in shown:
        values = state["values"] if isinstance(state["values"], dict) else {}
        shown["values"] = {key: value for key, value in values.items() if key in keys}
    return shown
