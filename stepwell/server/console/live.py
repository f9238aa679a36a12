"""Telling an open page that it is out of date. It then fetches itself, as the caller whom it is.

The stream carries nothing else, so it shows nothing to a session that has ended since.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack

from fastapi import Response
from fastapi.responses import StreamingResponse

from stepwell.runtime.fleet.notifications import Notifications

_LEAST_GAP_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15


def changes(
    notifications: Notifications, *channels: str, matters: Callable[[bytes], bool] = lambda _: True
) -> Response:
    async def stream() -> AsyncIterator[str]:
        changed = asyncio.Event()
        changed.set()  # Anything may have happened since the page was rendered.

        def hear(message: bytes | None) -> None:
            if message is None or matters(message):
                changed.set()

        with ExitStack() as stack:
            for channel in channels:
                stack.enter_context(notifications.listening(channel, hear))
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
