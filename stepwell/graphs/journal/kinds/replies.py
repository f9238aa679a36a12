"""A chat model's finished reply is replayed with its step.

LangChain's cache would miss `stream`, and would make a replayed reply count as a paid one. So the
four methods that every call of a chat model passes through are wrapped.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_messages
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult

from stepwell.core.errors import StepwellError
from stepwell.core.json.plain import plain
from stepwell.core.loops import block_on
from stepwell.graphs.journal import failures, recording
from stepwell.graphs.journal.attempt import Attempt, active, running_effect
from stepwell.graphs.journal.branches import in_submitting_step
from stepwell.graphs.journal.calls import Call
from stepwell.graphs.journal.identity import Identity, Walk
from stepwell.graphs.journal.likeness import parts_of_request
from stepwell.graphs.private_api.patching import Patch, unpatched
from stepwell.graphs.private_api.tools_and_models import can_stream
from stepwell.graphs.recorded import Outcome, Recorded

REPLAYED = "stepwell_replayed"
"""In the metadata of a model's call that the journal answers."""

_NOT_SENT = ("callbacks", "tags", "metadata", "run_name", "run_id")


class _Recording(BaseChatModel):
    """Plays a reply in a model's place, for the callbacks and streams that a step listens to."""

    reply: Any
    lengths: list[int]
    """Of the text of each chunk that it came in."""

    @property
    def _llm_type(self) -> str:
        return "recording"

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply.model_copy())])

    def _stream(self, *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        text, start = self.reply.content, 0
        for end in itertools.accumulate(self.lengths[:-1] if isinstance(text, str) else ()):
            piece = AIMessageChunk(content=text[start:end], id=self.reply.id)
            yield ChatGenerationChunk(message=piece)
            start = end
        rest: dict[str, Any] = {"content": text[start:], "chunk_position": "last"}
        fields = {name: field for name, field in self.reply if name != "type"}
        yield ChatGenerationChunk(message=AIMessageChunk(**fields | rest))


class _Reply(Call):
    """Asking a model changes nothing outside, so there is no intent, and nobody is asked."""

    def __init__(
        self, attempt: Attempt, method: str, model: BaseChatModel, prompt: Any, *options: Any
    ) -> None:
        walk = Walk(attempt.viewpoint, with_ids=False)
        self._model, self._prompt = model, walk.digest((prompt,))
        identity = Identity(attempt.viewpoint, model, self._prompt, *options)
        super().__init__(attempt, "reply", method, identity, hint="")
        self._serializer = attempt.host.checkpointer.serde
        self._follows = set(attempt.calls.failed_replies.get(self._prompt, ()))
        """The keys of the calls in whose place it is made, as a fallback is."""
        self.refuse_after_pause()
        self.reach()
        self._as_begun: Recorded | None = None
        if recording.is_on(attempt.host):
            prompts = prompt if method == "generate" else [prompt]
            sent = options[-1] | {"positional": options[:-1]}
            parts = parts_of_request(attempt.viewpoint, model, prompts, sent, walk)
            self._as_begun = self.for_recording(parts)

    def replay(self) -> tuple[list[list[BaseMessage]], Any] | None:
        if self.entry.state == "failed":
            self.attempt.calls.release(self.key)
            raise failures.restore(self.entry.failures[-1], self.attempt.host)
        stored, host = self.entry.result, self.attempt.host
        if stored and host.recorder and host.recorder.follows_crash:
            self._record(Outcome(stored), is_repeated=True)
        elif host.playback and not stored:
            stored = self._played()
        return self._serializer.loads_typed(stored) if stored else None

    def _played(self) -> tuple[str, bytes] | None:
        """Journal the reply of a recorded run, as if the model had just given it."""
        assert self._as_begun
        outcome = recording.played(self.attempt, self._as_begun)
        if outcome.failure:
            with self.asking():
                raise failures.restore(outcome.failure, self.attempt.host)
        block_on(self.loop, self._journal(outcome.result))
        return outcome.result

    def _record(self, outcome: Outcome | None, **changes: Any) -> None:
        if self._as_begun:
            recording.add(self.attempt, replace(self._as_begun, **changes), outcome)

    def recording(self, reply: BaseMessage, lengths: Sequence[int] = ()) -> _Recording:
        model = self._model
        return _Recording(
            reply=reply,
            lengths=list(lengths),
            name=model.get_name(),
            cache=False,
            callbacks=model.callbacks,
            tags=model.tags,
            metadata=(model.metadata or {}) | {REPLAYED: True},
        )

    @contextmanager
    def asking(self) -> Iterator[None]:
        calls = self.attempt.calls
        try:
            yield
        except BaseException as error:
            calls.release(self.key)
            self._record(recording.failure(error, self.attempt.host))
            if isinstance(error, Exception) and not isinstance(error, StepwellError):
                recorded = [failures.record(error, self.attempt.host)]
                failed = self.changed(state="failed", failures=recorded)
                calls.failed_replies.setdefault(self._prompt, {})[self.key] = failed
            raise

    async def record(self, messages: list[list[BaseMessage]], details: Any) -> None:
        """No other call waits for it, so an async caller need not go to the journal's loop."""
        if self.attempt.has_finished:
            return
        try:
            storable = [[_storable(message) for message in each] for each in messages]
            stored = self._serializer.dumps_typed([storable, plain(details)])
        except StepwellError:  # One that cannot be stored is asked for again.
            self._record(Outcome(is_missing=True))
            return
        await self._journal(stored)
        self._record(Outcome(stored))

    async def _journal(self, stored: tuple[str, bytes] | None) -> None:
        unanswered = self.attempt.calls.failed_replies.pop(self._prompt, {})
        failed = [unanswered[key] for key in self._follows & unanswered.keys() - {self.key}]
        await self.journal.write(*failed, self.changed(state="done", result=stored))

    def record_chunks(self, chunks: list[AIMessageChunk]) -> Any:
        lengths = [len(chunk.content) for chunk in chunks]
        return self.record([[add_ai_message_chunks(*chunks)]], lengths)

    def record_result(self, result: LLMResult) -> Any:
        generations: Any = result.generations
        infos = [[each.generation_info for each in row] for row in generations]
        messages = [[each.message for each in row] for row in generations]
        return self.record(messages, [infos, result.llm_output])

    def replay_result(self) -> Any:
        if (recorded := self.replay()) is None:
            return None
        messages, (infos, output) = recorded
        generations = [
            [ChatGeneration(message=m, generation_info=info) for m, info in zip(*row, strict=True)]
            for row in zip(messages, infos, strict=True)
        ]
        return LLMResult(generations=generations, llm_output=output)


def _storable(message: BaseMessage) -> BaseMessage:
    """A provider may attach objects, such as parsed output. LangChain's parsers take their data."""
    extras = ("additional_kwargs", "response_metadata")
    return message.model_copy(update={name: plain(getattr(message, name)) for name in extras})


def _reply_to(method: str, model: BaseChatModel, *request: Any) -> _Reply | None:
    attempt = active.get()
    if attempt is None or not attempt.is_open or running_effect.get():
        return None
    return _Reply(attempt, method, model, *request)


def _generated(
    model: BaseChatModel, messages: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> _Reply | None:
    sent = {name: value for name, value in options.items() if name not in _NOT_SENT}
    return _reply_to("generate", model, messages, args[:1], sent)


def _streamed(
    model: BaseChatModel, input: Any, options: dict[str, Any], *, is_async: bool
) -> tuple[BaseChatModel, _Reply | None]:
    """The model to stream from, and what is to be recorded."""
    if not (active.get() and can_stream(model, options, is_async=is_async)):
        return model, None
    prompt = convert_to_messages([input] if isinstance(input, str | BaseMessage) else input)
    reply = _reply_to("stream", model, prompt, options)
    if reply and (recorded := reply.replay()):
        return reply.recording(recorded[0][0][0], recorded[1]), None
    return model, reply


def _generate(model: BaseChatModel, messages: Any, *args: Any, **options: Any) -> Any:
    generate = unpatched[_generate]
    with in_submitting_step():
        if (reply := _generated(model, messages, args, options)) is None:
            return generate(model, messages, *args, **options)
        if result := reply.replay_result():
            for prompt, row in zip(messages, result.generations, strict=True):
                generate(reply.recording(row[0].message), [prompt], *args, **options)
            return result
        with reply.asking():
            result = generate(model, messages, *args, **options)
        block_on(reply.loop, reply.record_result(result))
        return result


async def _agenerate(model: BaseChatModel, messages: Any, *args: Any, **options: Any) -> Any:
    generate = unpatched[_agenerate]
    with in_submitting_step():
        if (reply := _generated(model, messages, args, options)) is None:
            return await generate(model, messages, *args, **options)
        if result := reply.replay_result():
            for prompt, row in zip(messages, result.generations, strict=True):
                await generate(reply.recording(row[0].message), [prompt], *args, **options)
            return result
        with reply.asking():
            result = await generate(model, messages, *args, **options)
        await asyncio.shield(reply.record_result(result))
        return result


def _stream(model: BaseChatModel, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
    source, reply = _streamed(model, input, options, is_async=False)
    chunks: list[AIMessageChunk] = []
    stream = unpatched[_stream](source, input, config, **options)
    with closing(stream), reply.asking() if reply else nullcontext():
        for chunk in stream:
            chunks.append(chunk)
            yield chunk
    if reply:
        block_on(reply.loop, reply.record_chunks(chunks))


async def _astream(
    model: BaseChatModel, input: Any, config: Any = None, **options: Any
) -> AsyncIterator[Any]:
    source, reply = _streamed(model, input, options, is_async=True)
    chunks: list[AIMessageChunk] = []
    async with aclosing(unpatched[_astream](source, input, config, **options)) as stream:
        with reply.asking() if reply else nullcontext():
            async for chunk in stream:
                chunks.append(chunk)
                yield chunk
    if reply:
        await reply.record_chunks(chunks)


PATCHES = [
    Patch(BaseChatModel, "generate", _generate),
    Patch(BaseChatModel, "agenerate", _agenerate),
    Patch(BaseChatModel, "stream", _stream),
    Patch(BaseChatModel, "astream", _astream),
]
