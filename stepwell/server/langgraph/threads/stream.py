"""One stream for all that happens on a thread, run after run, until the thread is deleted."""

from collections.abc import AsyncGenerator, Set
from contextlib import aclosing, suppress
from typing import Annotated, Literal, get_args
from urllib.parse import quote, urlencode

from fastapi import Query

from stepwell.client.internal.server_app import ServerApp
from stepwell.client.internal.values import Segment, Stop
from stepwell.core.errors import NotFoundError, SkillError
from stepwell.core.process import budget
from stepwell.core.process.budget import OverBudgetError
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.http.responses import EventStream, as_event
from stepwell.server.http.routing import api_router, unsupported
from stepwell.server.langgraph.runs.stream_parts import (
    FROM_THE_START,
    Event,
    Part,
    Parts,
    id_of,
    place_in,
)
from stepwell.server.langgraph.runs.streams import LastEventId
from stepwell.server.langgraph.snapshots import as_error

router = api_router("", "threads")

ThreadMode = Literal["run_modes", "lifecycle", "state_update"]


@router.get("/threads/{thread_id}/stream", response_class=EventStream)
async def join_thread_stream(
    caller: Asking,
    thread_id: str,
    stream_mode: Annotated[list[ThreadMode] | None, Query()] = None,
    stream_modes: Annotated[str | None, Query(description="The same, with commas.")] = None,
    last_event_id: LastEventId = None,
) -> EventStream:
    """The events after `Last-Event-ID`, or else those of the runs that have yet to stop."""
    await caller.thread(thread_id)
    modes = {*(stream_mode or ()), *(stream_modes or "").split(",")} - {""} or {"run_modes"}
    for mode in sorted(modes - set(get_args(ThreadMode))):
        raise unsupported(mode, f"Use {', '.join(get_args(ThreadMode))} as stream_modes.")
    # An id is the order of a run, the number of its segment, and a place in that segment.
    seen = place_in(last_event_id, 4) or await _present(caller.app, thread_id)
    query = urlencode({"stream_mode": sorted(modes)}, doseq=True)
    headers = {"location": f"/threads/{quote(thread_id, safe='')}/stream?{query}"}
    return EventStream(_events(caller, thread_id, modes, seen), headers)


async def _present(app: ServerApp, thread: str) -> tuple[int, ...]:
    current = await app.segments.current(thread)
    if current is None:
        return (0, 0, *FROM_THE_START)
    return (current.order, current.number + (not current.is_active), *FROM_THE_START)


async def _events(
    caller: Caller, thread: str, modes: Set[str], seen: tuple[int, ...]
) -> AsyncGenerator[bytes, None]:
    # So that a reader who is cut off before the first event can still say where it was.
    yield f"id: {id_of(seen)}\n\n".encode()
    async with aclosing(caller.app.segments.follow(thread, *seen[:2])) as following:
        async for segment in following:
            with suppress(NotFoundError):  # It was deleted, and the thread goes on.
                async with aclosing(_events_of(caller, segment, modes, seen)) as texts:
                    async for text in texts:
                        yield text
                        del text
            yield b""  # Lets go of what was read of a run that is gone.


async def _events_of(
    caller: Caller, segment: Segment, modes: Set[str], seen: tuple[int, ...]
) -> AsyncGenerator[bytes, None]:
    parts = await Parts.of(caller, segment)
    has_lifecycle = bool(modes & {"run_modes", "lifecycle"})

    def show(part: Part) -> bytes:
        place = (segment.order, segment.number, *part.place)
        return as_event(part.event, part.data, id_of(place)) if place > seen else b""

    def show_if_wanted(part: Part) -> bytes:
        is_wanted = has_lifecycle if part.event == "metadata" else "run_modes" in modes
        return show(part) if is_wanted and part.event != "end" else b""

    async def ending() -> bytes:
        stop, (position, index) = await caller.app.segment_log.wait(segment), parts.place
        text = b""
        if "state_update" in modes:
            update = Part((position, index + 1), *await _state_update(caller.app, stop))
            text += await budget.compute(show, update)
        if has_lifecycle:
            done = {"run_id": segment.id, "status": "run_done", "run_status": stop.segment.status}
            text += show(Part((position, index + 2), "metadata", done))
        return await parts.checked(text)

    async with aclosing(parts.after(FROM_THE_START, show_if_wanted)) as texts:
        async for text in texts:
            yield text
            del text
    yield await ending()


async def _state_update(app: ServerApp, stop: Stop) -> Event:
    try:
        if stop.segment.status == "interrupted":
            values, _ = await app.segment_log.state_at(stop)
        else:  # An output may be only a part of the state.
            values, _ = await app.segment_log.stored_state(stop.segment)
    except (OverBudgetError, SkillError) as error:
        return "error", as_error(error)
    return "state_update", {"values": values}
