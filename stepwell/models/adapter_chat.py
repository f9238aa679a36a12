"""The chat model `adapter:FOLDER`: what `stepwell tune model` trained, run in the worker."""

import json
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from stepwell.core.errors import InvalidInputError
from stepwell.models.tuned_folders import check_format, require_tune_extra

if TYPE_CHECKING:
    from stepwell.models.local_model import LocalModel

_MAX_TOKENS = 1024

_loaded: dict[Path, "LocalModel"] = {}
_loading = threading.Lock()

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class AdapterChatModel(BaseChatModel):
    folder: Path

    @classmethod
    def at(cls, path: str) -> Self:
        """The weights are loaded by the first call, on a thread, and kept for the process."""
        folder = Path(path).expanduser().resolve()
        check_format(folder)
        require_tune_extra("An adapter")
        if not (folder / "adapter_config.json").is_file():
            raise InvalidInputError(
                f"There is no adapter in {folder}.",
                "Copy there the folder that `stepwell tune model` wrote, or correct the path after "
                "'adapter:'.",
            )
        return cls(folder=folder)

    @property
    def _llm_type(self) -> str:
        return "adapter"

    def load(self) -> "LocalModel":
        with _loading:
            if self.folder not in _loaded:
                from stepwell.models.local_model import LocalModel

                _loaded[self.folder] = LocalModel.with_adapter(self.folder)
            return _loaded[self.folder]

    def with_structured_output(self, schema: Any, **options: Any) -> Runnable[Any, Any]:
        """The adapter learnt the shape, so the schema is only checked and not sent."""
        if options.get("include_raw"):
            raise InvalidInputError(
                "An adapter has no include_raw.", "Call the model and parse it."
            )
        parse: Runnable[Any, Any] = self | (lambda reply: json_in(reply.text))
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            return parse | schema.model_validate
        return parse

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, *_: Any, **options: Any
    ) -> ChatResult:
        model = self.load()
        prompt = model.encode(model.render(convert_to_openai_messages(messages), for_reply=True))
        if len(prompt) >= model.window:
            raise ContextOverflowError(
                f"The prompt has {len(prompt):,} tokens, and the model reads {model.window:,}."
            )
        [completion] = model.complete([prompt], options.get("max_tokens") or _MAX_TOKENS)
        text = completion.text
        for ending in stop or ():
            text = text.partition(ending)[0]
        reply = AIMessage(
            text,
            response_metadata={"finish_reason": "stop" if completion.is_whole else "length"},
            usage_metadata={
                "input_tokens": len(prompt),
                "output_tokens": completion.tokens,
                "total_tokens": len(prompt) + completion.tokens,
            },
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])


def json_in(reply: str) -> Any:
    """The reply must be JSON and no more, but for a code fence. Unfinished JSON is not mended."""
    fenced = _FENCED.fullmatch(reply.strip())
    try:
        return json.loads(fenced[1] if fenced else reply)
    except (ValueError, RecursionError):
        raise InvalidInputError(
            f"The model's reply is not JSON: {reply!r:.200}.", "Train it on more examples."
        ) from None
