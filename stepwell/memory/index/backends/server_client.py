"""The client of a Qdrant server, and what the server's error replies mean."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

import httpx
from pydantic import ValidationError
from qdrant_client import AsyncQdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from stepwell.core.errors import InvalidInputError, UnavailableError
from stepwell.memory.index.backend import OutageError
from stepwell.memory.index.gate import pass_gate

T = TypeVar("T")
_Send = Callable[[httpx.Request], Awaitable[httpx.Response]]

# Older servers ignore `idf` in a search, and before 1.17 `update_mode` too, without an error.
_OLDEST = (1, 19)
_REPLY_SECONDS = 60
_PASSING = {
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
}
# A cluster that lacks a node answers 500, and so does a bug, which no wait would cure. Qdrant has
# no error codes, so only the words tell them apart.
_NODE_AWAY = re.compile(
    r"leader|replica|consensus|unavailable|transport error|timeout|timed out|pre-?condition"
    r"|0 of 0 read|please retry",
    re.IGNORECASE,
)
_OVER_LIMIT = re.compile(
    r"Limit exceeded \d+ > (?P<limit>\d+)|limit reached \(|Exact search disabled"
    r"|larger than allowed|rate limiter capacity"
)


class LimitError(UnavailableError):
    """Qdrant will never take this request, but may take a smaller or cheaper one."""

    limit: int | None = None
    """How many points it takes at once, if it said."""


def connect(url: str, api_key: str | None, *, patience: float) -> AsyncQdrantClient:
    """A client that refuses an old server, and waits `patience` seconds under a rate limit."""
    api_key = (api_key or "").strip() or None  # One read from a file often ends in a newline.
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise InvalidInputError(
            "STEPWELL_QDRANT_API_KEY has a character that HTTP cannot send.", "Copy the key again."
        )
    try:
        client = AsyncQdrantClient(
            url,
            port=443 if url.lower().startswith("https:") else 6333,
            api_key=api_key,
            timeout=_REPLY_SECONDS,
            check_compatibility=False,
        )
    except ValueError:
        raise InvalidInputError(
            "STEPWELL_QDRANT_URL is not an HTTP URL.",
            "Write it as http://host:6333 or https://host.",
        ) from None
    client.http.client.add_middleware(_RateLimit(patience))
    client.http.client.add_middleware(_VersionCheck(client))
    return client


async def reply(request: Awaitable[T]) -> T:
    """The result of a client's call. Its failure is raised as one of our errors."""
    try:
        result = await request
    except UnexpectedResponse as error:
        raise _error(error.status_code or 0, error.content) from None
    except json.JSONDecodeError:
        raise _not_qdrant() from None
    except ResponseHandlingException as error:
        if isinstance(error.source, ValidationError):
            raise _not_qdrant() from None
        raise OutageError(
            f"The memory service cannot reach Qdrant ({error.source!r}).",
            "Check that it runs and that STEPWELL_QDRANT_URL is right, with its port.",
        ) from None
    if getattr(result, "status", None) == models.UpdateStatus.WAIT_TIMEOUT:
        raise OutageError("Qdrant did not apply a write in time.", "Check its load, and try again.")
    return result


class _VersionCheck:
    """Lets no request through until the server has shown a version that is recent enough."""

    def __init__(self, client: AsyncQdrantClient) -> None:
        self._client = client
        self._root = httpx.URL(f"{client.http.client.host.rstrip('/')}/")
        self._passed = False

    async def __call__(self, request: httpx.Request, send: _Send) -> httpx.Response:
        if not self._passed and request.url != self._root:
            version = (await reply(self._client.info())).version
            if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
                raise UnavailableError(
                    f"The Qdrant at STEPWELL_QDRANT_URL is version {version:.40}, and Stepwell "
                    f"needs {_OLDEST[0]}.{_OLDEST[1]} or later.",
                    "Upgrade Qdrant.",
                )
            self._passed = True
        return await send(request)


class _RateLimit:
    """Sends a request again when Qdrant says that it may.

    Our clients would start their whole operation again. Its first requests would then use up each
    new allowance, and its last would never get through.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience

    async def __call__(self, request: httpx.Request, send: _Send) -> httpx.Response:
        deadline = time.monotonic() + self._patience
        while (response := await send(request)).status_code == HTTPStatus.TOO_MANY_REQUESTS:
            pause, left = response.headers.get("retry-after", ""), deadline - time.monotonic()
            if not pause.isdecimal() or left <= 0:
                raise _error(response.status_code, response.content)
            await asyncio.sleep(min(max(int(pause), 0.1), left))
            await pass_gate()  # The writer may have lost its run meanwhile.
        return response


def _error(status: int, content: bytes) -> UnavailableError:
    words = _words(content)
    cause = f"Qdrant answered {status}: {words[:300].rstrip('. ')}."
    over_limit = _OVER_LIMIT.search(words)
    if over_limit or status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        error = LimitError(cause, "Raise that limit in Qdrant, or in the proxy before it.")
        error.limit = int(over_limit["limit"]) if over_limit and over_limit["limit"] else None
        return error
    passing = status in _PASSING or (
        status == HTTPStatus.INTERNAL_SERVER_ERROR and _NODE_AWAY.search(words)
    )
    return (OutageError if passing else UnavailableError)(
        cause, "Check its log, STEPWELL_QDRANT_URL and STEPWELL_QDRANT_API_KEY."
    )


def _words(content: bytes) -> str:
    try:
        return str(json.loads(content)["status"]["error"])
    except (ValueError, LookupError, TypeError):  # A proxy answered.
        return content.decode(errors="replace")


def _not_qdrant() -> UnavailableError:
    return UnavailableError(
        "What answers at STEPWELL_QDRANT_URL is not Qdrant's HTTP API.",
        "Check the URL and its port.",
    )
