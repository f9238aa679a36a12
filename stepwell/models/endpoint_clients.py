"""The client for an OpenAI-compatible server, which may ignore `stream` and answer at once."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

import langchain_openai
from langchain_core.outputs import ChatGenerationChunk

from stepwell.core.errors import InvalidInputError


class ChatOpenAI(langchain_openai.ChatOpenAI):
    """LangChain's, with a remedy for an empty stream, on which OpenAI's may even assert."""

    __module__ = langchain_openai.ChatOpenAI.__module__  # The journal knows a model by its class.

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        chunks, first = super()._stream(*args, **kwargs), None
        with suppress(AssertionError):
            first = next(chunks, None)
        yield self._required(first)
        yield from chunks

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        chunks, first = super()._astream(*args, **kwargs), None
        with suppress(AssertionError):
            first = await anext(chunks, None)
        yield self._required(first)
        async for chunk in chunks:
            yield chunk

    def _required(self, first: ChatGenerationChunk | None) -> ChatGenerationChunk:
        if first is None:
            raise InvalidInputError(
                f"The server of {self.model_name!r} was asked for a stream, and sent none.",
                "If it cannot stream, list it under model_endpoints in stepwell.toml, with "
                "disable_streaming = true.",
            )
        return first
