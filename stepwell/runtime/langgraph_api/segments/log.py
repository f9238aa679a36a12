"""Reading the part of a run's log that one segment wrote, and what the segment came to."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell.core.json.plain import plain
from stepwell.core.process import budget
from stepwell.db.keys import decode
from stepwell.db.scripts import script
from stepwell.runtime.backend import PerTenant, Tenant
from stepwell.runtime.langgraph_api.segments.segments import (
    IDLE_RECHECK_SECONDS,
    Segment,
    Segments,
    no_such_segment,
)
from stepwell.runtime.payloads import split_record
from stepwell.runtime.records import Question
from stepwell.runtime.runs import chunks, reading
from stepwell.runtime.runs.program import viewing
from stepwell.runtime.runs.reading import read_history
from stepwell.runtime.runs.tokens import COUNT, tokens_in

_EVENTS_A_PAGE = 100


class Entry(NamedTuple):
    """An event whose data is read only if it is wanted."""

    position: int
    header: dict[str, Any]
    packed: bytes
    data: Any = None
    """That of a token which shares its record, and so has been read with the others."""

    @property
    def step(self) -> str:
        return decode(self.header["step"])


@dataclass(frozen=True)
class Stop:
    segment: Segment
    output: Any = None
    error: str | None = None
    questions: tuple[Question, ...] = ()


class SegmentLog(PerTenant):
    """Reads what segments logged, and waits for them to stop."""

    async def follow(self, segment: Segment, types: Set[str]) -> AsyncGenerator[deque[Entry], None]:
        """In pages, from its start to its stop. Redis holds the log, so a slow reader costs one.

        Events of the `types` come as they are logged. Others may wait for the next that does.
        """
        key, position = self._tenant.keys.key("run", segment.run), segment.start
        watching = self._tenant.backend.notifications.watching
        with watching(key, f"{key}:events", recheck=IDLE_RECHECK_SECONDS, topics=types) as news:
            while True:
                place = (segment.run, segment.number, position, _EVENTS_A_PAGE)
                if not (found := await _read_segment_events(self._tenant, *place)):
                    raise no_such_segment(segment.thread, segment.id)
                has_stopped, records = found
                page = self._page(position, records, with_tokens="token" in types)
                position, is_last = position + len(records), len(records) < _EVENTS_A_PAGE
                records.clear()
                if has_stopped and _cut_at_cancellation(page):
                    is_last = True
                yield page
                if is_last:
                    if has_stopped:
                        return
                    await news()

    def _page(self, after: int, records: list[bytes], *, with_tokens: bool) -> deque[Entry]:
        page: deque[Entry] = deque()
        for position, record in enumerate(records, after + 1):
            if not record:
                continue
            header, packed = split_record(record)
            if with_tokens and header["type"] == "token" and COUNT in header:
                tokens = tokens_in(self._tenant.payloads.unpack(packed))
                first = position - header[COUNT] + 1
                page += (Entry(n, header, b"", token) for n, token in enumerate(tokens, first))
            else:
                page.append(Entry(position, header, packed))
        return page

    def small_data_of(self, entry: Entry) -> Any:
        """None if it is large, and so takes `data_of`."""
        return entry.data or self._tenant.payloads.get_if_small(entry.packed)

    async def data_of(self, segment: Segment, entry: Entry) -> Any:
        return await self._tenant.payloads.get(segment.thread, entry.packed)

    async def backwards(self, run: str, start: int, end: int | None) -> AsyncIterator[Entry]:
        end = await read_history(self._tenant, "LLEN", run, "events") if end is None else end
        while end > start:
            first = max(start, end - _EVENTS_A_PAGE)
            records = await read_history(self._tenant, "LRANGE", run, "events", [first, end - 1])
            page = list(enumerate(records, first + 1))
            for position, record in reversed(page):
                if record:
                    yield Entry(position, *split_record(record))
            end = first

    async def wait(self, segment: Segment) -> Stop:
        key = self._tenant.keys.key("run", segment.run)
        with self._tenant.backend.notifications.watching(key, recheck=IDLE_RECHECK_SECONDS) as news:
            while True:
                segment = await Segments(self._tenant).read(segment.thread, segment.id)
                if segment.is_active:
                    await news()
                elif stop := await self._stop_of(segment):
                    return stop

    async def state_at(self, stop: Stop) -> tuple[Any, Any]:
        """The state that a segment stopped with, and the part of it that is the skill's output."""
        segment = stop.segment
        if segment.status == "success":
            return stop.output, stop.output
        async for _, header, packed, _ in self.backwards(segment.run, 0, segment.end):
            if header["type"] == chunks.PAUSED:
                paused = await self._tenant.payloads.get(segment.thread, packed)
                return paused["values"], _only(paused["output_keys"], paused["values"])
            if header["type"] == "step_started":
                break
        # It was cancelled in mid-step, or did not come through LangGraph's API.
        return await self.stored_state(segment)

    async def stored_state(self, segment: Segment) -> tuple[Any, Any]:
        """The same, from the last checkpoint of its run. This imports the skill here."""

        async def read() -> tuple[Any, Any]:
            async with viewing(
                self._tenant, segment.thread, segment.record.version, segment.run
            ) as view:
                keys = view.graph.output_channels
                with view.blaming("Its state cannot be read"):
                    found = [each async for each in view.history(filter=own, limit=1)]
                    state = found[0] if found else await view.state(None)
                    values = await budget.compute(plain, state.values)
                return values, _only(None if isinstance(keys, str) else keys, values)

        own = {"run_id": segment.run}
        return await budget.aside(read())

    async def _stop_of(self, segment: Segment) -> Stop | None:
        """None if the run changed while it was being read."""
        run, record = await reading.read(self._tenant, segment.run)
        if record != segment.record and segment.is_last:
            return None
        if segment.status == "success":
            return Stop(segment, run.output)
        if segment.status == "error":
            retried = "The run failed, and has been retried since."
            return Stop(segment, error=run.error if segment.is_last else retried)
        questions = run.questions
        if not (segment.is_last and questions):
            questions = await self._open_at(run.id, segment.closed)
        return Stop(segment, questions=tuple(questions))

    async def _open_at(self, run: str, time: int) -> list[Question]:
        """The questions that a run and its descendants had open then, as their logs tell it."""
        seen, questions = set(), []
        async for _, header, packed, _ in self.backwards(run, 0, None):
            if header["type"] == "edited" and header.get("moves") and header["at"] < time:
                break
            if header["type"] in ("answer", "deadline") and header["at"] < time:
                seen.add(header["question"])
            elif header["type"] == "question" and header["at"] <= time and header["id"] not in seen:
                seen.add(header["id"])
                asked = header | {"run": run, "asked": header["at"]}
                questions.append(await reading.as_question(self._tenant, asked, packed))
        questions.reverse()
        children = self._tenant.keys.key("run", run, "children")
        for child in await self._tenant.execute("ZRANGE", children, 0, -1):
            questions += await self._open_at(child.decode(), time)
        return questions


def _cut_at_cancellation(page: deque[Entry]) -> bool:
    """The worker logs a little more before it hears of it, which only a late reader would get."""
    for count, entry in enumerate(page, 1):
        if entry.header["type"] == "status" and entry.header["status"] == "cancelled":
            while len(page) > count:
                page.pop()
            return True
    return False


def _only(keys: Sequence[str] | None, values: Any) -> Any:
    if keys is None or not isinstance(values, dict):
        return values
    return {key: values[key] for key in keys if key in values}


@script
async def _read_segment_events(
    tenant: Tenant, run_id: str, number: int, after: int, count: int
) -> tuple[bool, list[bytes]] | None:
    """Whether the segment has stopped, and its next events."""
