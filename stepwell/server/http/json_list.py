"""An answer that is a long list, sent while it is made."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, Self, TypeVar

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from stepwell.core.loops import run_on
from stepwell.core.process import budget

T = TypeVar("T")

Add = Callable[[Awaitable[bytes]], Awaitable[None]]
"""Takes the work that makes an item's JSON, or nothing to leave it out. Any loop may call it."""


class JsonList(JSONResponse):
    """A JSON list that makes each item only when the client has taken the one before.

    A short list is sent whole, so an error is a refusal as usual. An error far into a long one
    breaks the connection, so that no client takes a part for the whole.
    """

    def __init__(
        self,
        fill: Callable[[Add], Coroutine[Any, Any, None]],
        headers: Mapping[str, str] | None = None,
        status_code: int = 200,
    ) -> None:
        self._fill = fill
        self.status_code, self.background = status_code, None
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
                await send(self._start())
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

        await until_disconnected(receive, send_all())

    def _start(self) -> dict[str, Any]:
        status, headers = self.status_code, self.raw_headers
        return {"type": "http.response.start", "status": status, "headers": headers}


async def until_disconnected(receive: Receive, work: Coroutine[Any, Any, None]) -> bool:
    """Do the work of an answer, unless its client leaves first. Gives whether it was done."""
    working, leaving = asyncio.create_task(work), asyncio.create_task(_disconnection(receive))
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if is_done := working.done():
            working.result()
        return is_done
    finally:
        working.cancel()
        leaving.cancel()


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
