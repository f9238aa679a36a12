"""Answers in JSON, and those that are sent while they are made: long lists, streams and files."""

import asyncio
import json
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Mapping,
)
from contextlib import aclosing
from datetime import datetime
from typing import Any, ClassVar, Self, TypeVar
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from stepwell.core.loops import run_on
from stepwell.core.process import budget

T = TypeVar("T")

Add = Callable[[Awaitable[bytes]], Awaitable[None]]
"""Takes the work that makes an item's JSON, or nothing to leave it out. Any loop may call it."""

Fill = Callable[[Add], Coroutine[Any, Any, None]]

HEARTBEAT_SECONDS = 5


EXPOSED_HEADERS = [
    "content-disposition",
    "content-location",
    "location",
    "retry-after",
    "www-authenticate",
    "x-pagination-next",
    "x-stepwell-approvals",
]
"""Those that a page from another origin may read."""


class Json(Response):
    """A JSON answer, of data that is plain already."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return encoded(content)


def encoded(content: Any) -> bytes:
    """Half a surrogate pair becomes U+FFFD, since the SDK's parser refuses even its escape."""
    text = json.dumps(content, default=_as_data, ensure_ascii=False, separators=(",", ":"))
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _as_data(value: datetime | BaseModel) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    # Not `model_dump`, which fails on half a surrogate pair in a key.
    return {name: to_jsonable_python(it) if isinstance(it, datetime) else it for name, it in value}


class JsonList(JSONResponse):
    """A JSON list that makes each item only when the client has taken the one before.

    A short list is sent whole, so an error is a refusal as usual. An error far into a long one
    breaks the connection, so that no client takes a part for the whole.
    """

    def __init__(self, fill: Fill, headers: Mapping[str, str] | None = None) -> None:
        self._fill = fill
        self.status_code, self.background = 200, None
        self.init_headers(headers)

    @classmethod
    def of(
        cls,
        items: Iterable[T],
        render: Callable[[T], Awaitable[bytes]],
        headers: Mapping[str, str] | None = None,
    ) -> Self:
        async def fill(add: Add) -> None:
            for item in items:
                await add(render(item))

        return cls(fill, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop, unsent, separator, has_begun = asyncio.get_running_loop(), bytearray(b"["), b"", False

        async def flush(*, has_more: bool) -> None:
            nonlocal has_begun
            if has_begun:
                await scope["state"]["caller"].check_opened()
            else:
                headers = self.raw_headers
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                has_begun = True
            await send({"type": "http.response.body", "body": unsent, "more_body": has_more})
            unsent.clear()

        async def add(work: Awaitable[bytes]) -> None:
            nonlocal separator
            async with budget.refunded():
                if item := await budget.rendered(work):
                    unsent.extend(separator)
                    unsent.extend(item)
                    separator, item = b",", b""
                if len(unsent) > budget.SMALL_BYTES:
                    await run_on(loop, flush(has_more=True))

        async def send_all() -> None:
            await self._fill(add)
            unsent.extend(b"]")
            await flush(has_more=False)

        await unless(_disconnection(receive), send_all())


class _Live(Response):
    """An answer that stays open. Its headers go at once, and say where to come back to."""

    heartbeat: ClassVar[bytes]

    def __init__(
        self,
        content: AsyncGenerator[bytes, None],
        headers: Mapping[str, str],
        on_disconnect: Callable[[], Awaitable[object]] | None = None,
        status_code: int = 200,
    ) -> None:
        self._content, self._on_disconnect = content, on_disconnect
        self.status_code, self.background = status_code, None
        self.init_headers({"x-accel-buffering": "no", **headers})  # Or nginx would hold it back.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await budget.release(0)  # The request's body has been let go.
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if await unless(_disconnection(receive), self._send_all(send)):
            await send({"type": "http.response.body"})
        elif self._on_disconnect:
            await self._on_disconnect()

    async def _send_all(self, send: Send) -> None:
        sending = asyncio.Lock()  # A long part goes out in pieces, with no heartbeat between them.

        async def send_part(part: bytes) -> None:
            async with sending:
                await send({"type": "http.response.body", "body": part, "more_body": True})

        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                await send_part(self.heartbeat)

        beating = asyncio.create_task(beat())
        try:
            async with aclosing(self._content) as parts:
                async for part in parts:
                    await budget.release(len(part))
                    if part:
                        await send_part(part)
                    del part  # The next may be days away.
                    await budget.release(0)
        finally:
            beating.cancel()


class EventStream(_Live):
    media_type = "text/event-stream"
    heartbeat = b": heartbeat\n\n"


class LateJson(_Live, JSONResponse):
    heartbeat = b"\n"


class Download(Response):
    """A file that a browser saves and never renders, since a model or a command may have made it.

    An error in the first chunk is a refusal as usual. A later one breaks the connection short of
    the length that was promised.
    """

    media_type = "application/octet-stream"

    def __init__(self, name: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self.status_code, self.background = 200, None
        plain = re.sub(r"[^A-Za-z0-9 ._-]", "_", name)
        names = f"filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
        self.init_headers(
            {
                "content-length": str(size),
                "content-disposition": f"attachment; {names}",
                "content-security-policy": "sandbox; default-src 'none'",
                "x-accel-buffering": "no",
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_all() -> None:
            chunk = await anext(self._chunks, b"")
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while chunk:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                chunk = await anext(self._chunks, b"")
            await send({"type": "http.response.body"})

        await budget.release(0)  # A slow reader must not keep what the thread's listing took.
        await unless(_disconnection(receive), send_all())


def as_event(name: str, data: Any, id: str) -> bytes:
    """`data` is plain, or its JSON. A subgraph's name is part of `name`, and may be any text."""
    line = " ".join(name.splitlines()).encode(errors="replace")
    text = data if isinstance(data, bytes) else plain_json(data)
    return b"event: %b\ndata: %b\nid: %b\n\n" % (line, text, id.encode())


def plain_json(data: Any) -> bytes:
    """As `encoded`, in a fifth of the time, which counts for each token."""
    try:
        return to_json(data)
    except PydanticSerializationError:
        return encoded(data)


async def unless(interruption: Coroutine[Any, Any, None], work: Coroutine[Any, Any, Any]) -> bool:
    """Do the work, unless the interruption comes first. Gives whether it was done."""
    working, interrupting = asyncio.create_task(work), asyncio.create_task(interruption)
    try:
        await asyncio.wait([working, interrupting], return_when=asyncio.FIRST_COMPLETED)
        if is_done := working.done():
            working.result()
        return is_done
    finally:
        working.cancel()
        interrupting.cancel()


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
