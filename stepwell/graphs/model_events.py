"""Logs what chat models stream and what they use."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langgraph.constants import TAG_NOSTREAM

from stepwell.graphs.attempt import active

T = TypeVar("T")


class ModelEvents(BaseCallbackHandler):
    run_inline = True
    raise_error = True

    @property
    def ignore_chain(self) -> bool:
        return True

    def on_chat_model_start(self, *args: Any, **details: Any) -> None:
        """LangChain would otherwise render every prompt as text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        attempt = active.get()
        chunk = details.get("chunk")
        text = str(chunk.text if chunk else token)
        if text and attempt and attempt.is_open and TAG_NOSTREAM not in (details.get("tags") or ()):
            attempt.emit("token", text=text, call=run_id.hex)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        if (attempt := active.get()) is None:
            return
        message = getattr(response.generations[0][0], "message", None)
        usage = getattr(message, "usage_metadata", None) or {}
        tokens = usage.get("total_tokens", 0)
        attempt.host.usage.tokens += tokens
        attempt.trace(
            "model",
            call=run_id.hex,
            model=message.response_metadata.get("model_name") if message else None,
            input_tokens=usage.get("input_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
            tokens=tokens,
            cost=0.0,
        )

    # A model streams only if some handler has these two methods.
    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output
