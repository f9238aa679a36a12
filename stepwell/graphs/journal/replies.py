"""A chat model's finished reply is replayed with its step.

LangChain's cache would miss `stream`, and would make a replayed reply count as a paid one. So the
four methods that every call of a chat model passes through are wrapped.
"""

import asyncio
import functools
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager, nullcontext, suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ensure_config
from langgraph.constants import TAG_NOSTREAM

from stepwell.core.errors import StepwellError
from stepwell.core.loops import block_on, run_on
from stepwell.core.plain import plain
from stepwell.core.wrapping import wrap_method
from stepwell.graphs.attempt import Attempt, active, running_effect
from stepwell.graphs.journal.branches import in_submitting_step
from stepwell.graphs.journal.calls import Call
from stepwell.graphs.journal.identity import Identity

_NOT_SENT = ("callbacks", "tags", "metadata", "run_name", "run_id")


class _Reply(Call):
    """Asking a model changes nothing outside, so there is no intent, and nobody is asked."""

    def __init__(
        self, attempt: Attempt, method: str, request: Sequence[Any], tags: Sequence[str] | None
    ) -> None:
        super().__init__(attempt, "reply", method, Identity(attempt.viewpoint, *request), hint="")
        self._serializer = attempt.host.checkpointer.serde
        self._is_streamed = TAG_NOSTREAM not in (tags or ())
        self.refuse_after_pause()
        self.reach()

    def replay(self) -> tuple[list[list[BaseMessage]], Any] | None:
        if (stored := self.entry.result) is None:
            return None
        messages, details = self._serializer.loads_typed(stored)
        # Readers have dropped what the step's last attempt streamed.
        if self._is_streamed and messages[0] and (text := str(messages[0][0].text)):
            self.attempt.emit("token", text=text, call=uuid.uuid4().hex)
        return messages, details

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.attempt.calls.release(self.key)
            raise

    async def record(self, messages: list[list[BaseMessage]], details: Any = None) -> None:
        if self.attempt.has_finished:
            return
        with suppress(StepwellError):  # One that cannot be stored is asked for again.
            storable = [[_storable(message) for message in each] for each in messages]
            stored = self._serializer.dumps_typed([storable, plain(details)])
            await self.journal.write(self.changed(state="done", result=stored))

    def record_result(self, result: LLMResult) -> Any:
        generations: Any = result.generations
        infos = [[each.generation_info for each in row] for row in generations]
        messages = [[each.message for each in row] for row in generations]
        return self.record(messages, [infos, result.llm_output])

    def replay_result(self) -> LLMResult | None:
        if (recorded := self.replay()) is None:
            return None
        messages, (infos, output) = recorded
        generations = [
            [
                ChatGeneration(message=it, generation_info=info)
                for it, info in zip(*row, strict=True)
            ]
            for row in zip(messages, infos, strict=True)
        ]
        return LLMResult(generations=generations, llm_output=output)


def _storable(message: BaseMessage) -> BaseMessage:
    """A provider may attach objects, such as parsed output. LangChain's parsers take their data."""
    extras = ("additional_kwargs", "response_metadata")
    return message.model_copy(update={name: plain(getattr(message, name)) for name in extras})


def _reply_to(method: str, tags: Sequence[str] | None, *request: Any) -> _Reply | None:
    attempt = active.get()
    if attempt is None or not attempt.is_open or running_effect.get():
        return None
    return _Reply(attempt, method, request, tags)


def _generated(
    model: BaseChatModel, messages: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> _Reply | None:
    sent = {name: value for name, value in options.items() if name not in _NOT_SENT}
    return _reply_to("generate", options.get("tags"), model, messages, args[:1], sent)


def _streamed(
    model: BaseChatModel, input: Any, config: Any, options: dict[str, Any], *, is_async: bool
) -> _Reply | None:
    wish: dict[str, Any] = {**options, "async_api": is_async, "stream": True}
    if not (active.get() and model._should_stream(**wish)):
        return None  # A model that cannot stream goes on to `generate`.
    messages = model._convert_input(input).to_messages()
    return _reply_to("stream", ensure_config(config).get("tags"), model, messages, options)


def _generate(model: BaseChatModel, messages: Any, *args: Any, **options: Any) -> Any:
    with in_submitting_step():
        ask = functools.partial(_plain_generate, model, messages, *args, **options)
        if (reply := _generated(model, messages, args, options)) is None:
            return ask()
        if (result := reply.replay_result()) is None:
            with reply.asking():
                result = ask()
            block_on(reply.loop, reply.record_result(result))
        return result


async def _agenerate(model: BaseChatModel, messages: Any, *args: Any, **options: Any) -> Any:
    with in_submitting_step():
        ask = functools.partial(_plain_agenerate, model, messages, *args, **options)
        if (reply := _generated(model, messages, args, options)) is None:
            return await ask()
        if (result := reply.replay_result()) is None:
            with reply.asking():
                result = await ask()
            await asyncio.shield(run_on(reply.loop, reply.record_result(result)))
        return result


def _stream(model: BaseChatModel, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
    reply = _streamed(model, input, config, options, is_async=False)
    if reply and (recorded := reply.replay()):
        yield recorded[0][0][0]
        return
    chunks: list[AIMessageChunk] = []
    with closing(_plain_stream(model, input, config, **options)) as stream:
        if reply is None:
            yield from stream
            return
        with reply.asking():
            for chunk in stream:
                chunks.append(chunk)
                yield chunk
    block_on(reply.loop, reply.record([[add_ai_message_chunks(*chunks)]]))


async def _astream(
    model: BaseChatModel, input: Any, config: Any = None, **options: Any
) -> AsyncIterator[Any]:
    reply = _streamed(model, input, config, options, is_async=True)
    if reply and (recorded := reply.replay()):
        yield recorded[0][0][0]
        return
    chunks: list[AIMessageChunk] = []
    async with aclosing(_plain_astream(model, input, config, **options)) as stream:
        with reply.asking() if reply else nullcontext():
            async for chunk in stream:
                chunks.append(chunk)
                yield chunk
    if reply:
        await run_on(reply.loop, reply.record([[add_ai_message_chunks(*chunks)]]))


_plain_generate = wrap_method(BaseChatModel, "generate", _generate)
_plain_agenerate = wrap_method(BaseChatModel, "agenerate", _agenerate)
_plain_stream = wrap_method(BaseChatModel, "stream", _stream)
_plain_astream = wrap_method(BaseChatModel, "astream", _astream)
