"""Answers that stay open: server-sent events, and JSON that comes when a run stops."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

HEARTBEAT_SECONDS = 5


class _Live(Response):
    """The headers go out at once, since they tell the client where to come back to."""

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
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        sending = asyncio.create_task(self._send_all(send))
        leaving = asyncio.create_task(_until_disconnected(receive))
        try:
            while not (sending.done() or leaving.done()):
                ended, _ = await asyncio.wait(
                    [sending, leaving], timeout=HEARTBEAT_SECONDS, return_when="FIRST_COMPLETED"
                )
                if not ended:
                    await _send_part(send, self.heartbeat)
            has_left = not sending.done()
        finally:
            sending.cancel()
            leaving.cancel()
        if not has_left:
            sending.result()
            await send({"type": "http.response.body"})
        elif self._on_disconnect:
            await self._on_disconnect()

    async def _send_all(self, send: Send) -> None:
        async with aclosing(self._content) as parts:
            async for part in parts:
                await _send_part(send, part)


class EventStream(_Live):
    media_type = "text/event-stream"
    heartbeat = b": heartbeat\n\n"


class LateJson(_Live, JSONResponse):
    heartbeat = b"\n"


def as_json(data: Any) -> bytes:
    """Half a surrogate pair becomes a question mark, since the SDK's parser refuses one."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def as_event(name: str, data: Any, id: str) -> bytes:
    """A subgraph's name is part of `name`, and may be any text."""
    line = " ".join(name.splitlines()).encode(errors="replace")
    return b"event: %b\ndata: %b\nid: %b\n\n" % (line, as_json(data), id.encode())


async def _send_part(send: Send, part: bytes) -> None:
    await send({"type": "http.response.body", "body": part, "more_body": True})


async def _until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
