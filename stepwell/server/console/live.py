"""Telling an open page that it is out of date. It then fetches itself, as the caller whom it is.

The stream carries nothing else, so it shows nothing to a session that has ended since.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager

from fastapi import Response
from fastapi.responses import StreamingResponse

_LEAST_GAP_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15


def changes(listening: Callable[[Callable[[], None]], AbstractContextManager[None]]) -> Response:
    async def stream() -> AsyncIterator[str]:
        changed = asyncio.Event()
        changed.set()  # Anything may have happened since the page was rendered.

        with listening(changed.set):
            while True:
                try:
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        await changed.wait()
                except TimeoutError:
                    yield ":\n\n"
                else:
                    changed.clear()
                    yield "data: changed\n\n"
                    await asyncio.sleep(_LEAST_GAP_SECONDS)

    unbuffered = {"x-accel-buffering": "no"}
    return StreamingResponse(stream(), media_type="text/event-stream", headers=unbuffered)
