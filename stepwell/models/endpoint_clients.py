"""HTTP clients for an OpenAI-compatible server, which may ignore `stream` and answer at once.

The OpenAI client finds no event in such an answer. It is recast as a stream of one chunk, since
asking again would pay for the reply twice.
"""

import json
import os
from contextlib import suppress
from typing import Any

from openai import DefaultAsyncHttpxClient, DefaultHttpxClient


def client_options() -> dict[str, Any]:
    # LangChain refuses a proxy of its own beside clients that are given to it.
    proxy = os.environ.get("OPENAI_PROXY") or None
    return {
        "http_client": _Client(proxy=proxy),
        "http_async_client": _AsyncClient(proxy=proxy),
        "openai_proxy": None,
    }


class _Client(DefaultHttpxClient):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        response = super().send(request, stream=stream, **options)
        return _as_stream(response, response.read()) if stream and _is_whole(response) else response


class _AsyncClient(DefaultAsyncHttpxClient):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        response = await super().send(request, stream=stream, **options)
        if stream and _is_whole(response):
            return _as_stream(response, await response.aread())
        return response


def _is_whole(response: Any) -> bool:
    return response.is_success and "event-stream" not in response.headers.get("content-type", "")


def _as_stream(response: Any, body: bytes) -> Any:
    with suppress(ValueError, LookupError, TypeError):  # Events after all, or no completion.
        reply = json.loads(body)
        choices = [_as_delta(choice) for choice in reply["choices"]]
        chunk = reply | {"object": "chat.completion.chunk", "choices": choices}
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return type(response)(response.status_code, text=events, request=response.request)
    return response


def _as_delta(choice: dict[str, Any]) -> dict[str, Any]:
    delta = {"role": "assistant"} | choice["message"]
    calls: Any = delta.get("tool_calls") or ()
    delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
    # A body that parses is complete, whether or not it says so.
    finish = choice.get("finish_reason") or "stop"
    return {"index": choice.get("index", 0), "delta": delta, "finish_reason": finish}
