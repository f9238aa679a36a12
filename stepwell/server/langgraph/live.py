"""Answers that stay open: server-sent events, and JSON that comes when a run stops."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from stepwell.core.process import budget
from stepwell.server.http.json_list import until_disconnected

HEARTBEAT_SECONDS = 5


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
        if await until_disconnected(receive, self._send_all(send)):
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


def as_json(data: Any) -> bytes:
    """Half a surrogate pair becomes a question mark, since the SDK's parser refuses one."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def as_event(name: str, data: Any, id: str) -> bytes:
    """A subgraph's name is part of `name`, and may be any text."""
    line = " ".join(name.splitlines()).encode(errors="replace")
    return b"event: %b\ndata: %b\nid: %b\n\n" % (line, as_json(data), id.encode())
