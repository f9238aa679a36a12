"""A segment's log as the SDK's events. Any server makes the same events, with the same ids."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing
from typing import Any, NamedTuple, Self

from langchain_core.messages import AIMessageChunk, message_chunk_to_message

from stepwell.client.internal.values import (
    CHUNK,
    IN_TOKEN,
    Entry,
    MessageUnpacker,
    Segment,
    Stop,
    has_more,
)
from stepwell.core.errors import InvalidInputError
from stepwell.core.json.plain import plain
from stepwell.core.process import budget
from stepwell.server.auth.caller import Caller
from stepwell.server.http.responses import plain_json
from stepwell.server.langgraph.snapshots import INTERRUPT, as_error, interrupts_of, with_interrupts

Event = tuple[str, Any]

_MESSAGES = frozenset({"messages", "messages-tuple"})
_IN_EVERY_LOG = _MESSAGES | {"values", "updates", "custom"}
"""Less fully than if they were asked for: text tokens, the last values, and no subgraphs."""
_STAND_INS = {"step_finished": "updates", "custom": "custom", "token": "messages"}
_HANDED_ON = ("worker lost", "handed back")

FROM_THE_START = (0, 0)


class Part(NamedTuple):
    place: tuple[int, int]
    """The position of the log's event that it comes from, and its own among that event's parts."""
    event: str
    data: Any


class _Template(NamedTuple):
    """The event of a message's chunk, without the content."""

    event: str
    rest: bytes

    @classmethod
    def of(cls, chunk: dict[str, Any]) -> Self:
        message, metadata = chunk["data"]
        fields = {name: field for name, field in message.items() if name != "content"}
        event = "|".join(["messages", *chunk.get("ns", ())])
        return cls(event, plain_json([fields, metadata]).removeprefix(b"[{"))


def place_in(last_event_id: str | None, numbers: int = 2) -> tuple[int, ...] | None:
    if not last_event_id:
        return None
    if last_event_id in ("-", "-1", "0"):  # How clients ask for everything.
        return (0,) * numbers
    if not re.fullmatch("-".join(["[0-9]{1,18}"] * numbers), last_event_id):
        raise InvalidInputError(
            f"Last-Event-ID is {last_event_id!r:.80}.",
            "Send the id of an event of this stream, or -1 for all of them.",
        )
    return tuple(map(int, last_event_id.split("-")))


def id_of(place: tuple[int, ...]) -> str:
    return "-".join(map(str, place))


Show = Callable[[Part], bytes]
"""A part as it is sent, or nothing if the reader does not want it."""


class Parts:
    """One reader's stream of a segment. It gives bytes, so it holds no values while it waits."""

    def __init__(
        self, caller: Caller, segment: Segment, recorded: Collection[str], wanted: Collection[str]
    ) -> None:
        self.segment, self.wanted = segment, frozenset(wanted)
        self.place = FROM_THE_START
        """That of the last part."""
        self._caller, self._log = caller, caller.app.segment_log
        self._recorded = {mode.removesuffix("-tuple") for mode in recorded}
        self._modes = {mode.removesuffix("-tuple") for mode in wanted}
        self._sources = {f"{CHUNK}{mode}": mode for mode in (*self._modes, "gap")} | {
            kind: mode
            for kind, mode in _STAND_INS.items()
            # A token may hold a chunk that was recorded.
            if mode in self._modes and (mode not in self._recorded or kind == "token")
        }
        """The types of event that its parts come from, and the mode of each."""
        self._unpacker = MessageUnpacker()
        self._template: _Template | None = None
        """Of the last chunk of a message, once a token has needed it."""
        self._partial: dict[str, Any] = {}
        self._attempts = 0
        self._position = segment.start
        self._seen: tuple[int, ...]
        self._show: Show

    @classmethod
    async def of(cls, caller: Caller, segment: Segment, wanted: Collection[str] = ()) -> Self:
        request = await caller.app.segments.read_request(segment)
        recorded = request.get("stream", {}).get("modes", [])
        for mode in sorted(set(wanted) - set(recorded) - _IN_EVERY_LOG):
            raise InvalidInputError(
                f"Run {segment.id} did not record the stream_mode {mode!r}.",
                "Ask for it when you create the run.",
            )
        return cls(caller, segment, recorded, wanted or recorded or ("values", "updates", "custom"))

    async def after(self, seen: tuple[int, ...], show: Show) -> AsyncGenerator[bytes, None]:
        """The parts after that place, as many at once as the log has ready."""
        self._seen, self._show = seen, show
        yield self._shown(self._position + 1, [self._next_attempt()], first=0)
        async with aclosing(self._log.follow(self.segment, self._sources.keys())) as pages:
            async for page in pages:
                while page:
                    yield await self._some_of(page)
        yield await self._ending()

    async def checked(self, text: bytes) -> bytes:
        """What was just read, if the reader may still read the thread."""
        if text:
            await self._caller.check_opened()
        return text

    async def _some_of(self, page: deque[Entry]) -> bytes:
        ready = bytearray()
        while page and len(ready) < budget.SMALL_BYTES:
            entry = page.popleft()
            self._position, kind = entry.position, entry.header["type"]
            mode = self._sources.get(kind)
            if kind == "status":
                ready += self._shown(entry.position, self._handing_on(entry))
            # A message's later chunks build on its earlier ones, so those are read even if seen.
            elif mode == "messages" or (mode and entry.position >= self._seen[0]):
                if (data := self._log.small_data_of(entry)) is not None:
                    ready += self._of_entry(entry, data)
                else:
                    ready += await budget.rendered(self._of_large(entry))
        return await self.checked(bytes(ready))

    async def _of_large(self, entry: Entry) -> bytes:
        data = await self._log.data_of(self.segment, entry)
        return await budget.compute(self._of_entry, entry, data)

    def _of_entry(self, entry: Entry, data: Any) -> bytes:
        return self._shown(entry.position, self._events(entry, data))

    async def _ending(self) -> bytes:
        events = await self._last_events(await self._log.wait(self.segment))
        return await self.checked(await budget.compute(self._shown, self._position + 1, events))

    def _shown(self, position: int, events: list[Event], first: int = 1) -> bytes:
        text = b""
        for number, (event, data) in enumerate(events, first):
            self.place = (position, number)
            if self.place > self._seen:
                text += self._show(Part(self.place, event, data))
        return text

    def _handing_on(self, status: Entry) -> list[Event]:
        """It tells a chat front end to drop the reply that was cut short."""
        is_told = status.header.get("reason") in _HANDED_ON and "messages" in self._modes
        return [self._next_attempt()] if is_told else []

    def _events(self, entry: Entry, data: Any) -> list[Event]:
        kind = entry.header["type"]
        if kind == "token" and (event := self._like_the_last(data)):
            return [event]
        mode, chunk = self._sources[kind], data
        if kind in _STAND_INS:
            is_recorded = mode in self._recorded
            chunk = self._unpacker.in_token(data) if is_recorded else _as_chunk(entry, data)
        if chunk is None:
            return []
        if mode == "messages":
            chunk, self._template = self._unpacker.unpack(chunk), None
        events = self._messages(*chunk["data"]) if mode == "messages" else [(mode, chunk["data"])]
        if "ns" not in chunk:
            return list(events)
        return [("|".join([name, *chunk["ns"]]), data) for name, data in events]

    def _like_the_last(self, token: dict[str, Any]) -> Event | None:
        """Most chunks differ from the last in their content alone, and the rest is written once."""
        changes = token.get(IN_TOKEN)
        if changes is None or "messages" in self.wanted or changes.keys() - {"content"}:
            return None
        template = self._template = self._template or _Template.of(self._unpacker.last())
        content = plain_json(changes.get("content", token["text"]))
        return template.event, b'[{"content":%b,%b' % (content, template.rest)

    def _messages(self, message: dict[str, Any], metadata: Any) -> Iterator[Event]:
        if "messages-tuple" in self.wanted:
            yield "messages", [message, metadata]
        if "messages" not in self.wanted:
            return
        id = message.get("id", "")
        if (so_far := self._partial.pop(id, None)) is None:
            yield "messages/metadata", {id: {"metadata": metadata}}
        if message.get("type") != "AIMessageChunk":
            yield "messages/complete", [message]
            return
        so_far = so_far + AIMessageChunk(**message) if so_far else AIMessageChunk(**message)
        yield "messages/partial", [whole := plain(message_chunk_to_message(so_far))]
        if has_more(message):
            self._partial[id] = so_far
        else:
            yield "messages/complete", [whole]

    async def _last_events(self, stop: Stop) -> list[Event]:
        if stop.error is not None:
            return [("error", as_error(stop.error))]
        events: list[Event] = []
        if stop.questions and "updates" in self._modes:
            events.append(("updates", {INTERRUPT: interrupts_of(stop)}))
        if "values" in self._modes and (interrupts_of(stop) or "values" not in self._recorded):
            values, _ = await self._log.state_at(stop)
            events.append(("values", with_interrupts(values, stop)))
        return [*events, ("end", {"run_id": stop.segment.id, "status": stop.segment.status})]

    def _next_attempt(self) -> Event:
        self._attempts += 1
        ids = {"run_id": self.segment.id, "thread_id": self.segment.thread}
        return "metadata", ids | {"attempt": self._attempts}


def _as_chunk(entry: Entry, data: dict[str, Any]) -> dict[str, Any] | None:
    """From the events that every run logs."""
    step = entry.step
    if "/" in step or step == "__start__":
        return None
    match entry.header["type"]:
        case "step_finished":
            return {"data": {step: None if data["update"] == {} else data["update"]}}
        case "custom":
            return {"data": data["value"]}
    message = plain(AIMessageChunk(content=data["text"], id=data["call"]))
    return {"data": [message, {"langgraph_node": step}]}
