"""Hugging Face models in this process, with or without a LoRA adapter. It needs the tune extra."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import transformers
from peft import PeftModel
from transformers import AutoModelForCausalLM

from stepwell.core.errors import InvalidInputError

Messages = Sequence[Mapping[str, Any]]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Completion(NamedTuple):
    text: str
    tokens: int
    is_whole: bool


class LocalModel:
    def __init__(self, base: str) -> None:
        self.network, self.tokenizer = load_pretrained(AutoModelForCausalLM, base)
        if not self.tokenizer.chat_template:
            raise InvalidInputError(
                f"The model {base} has no chat template.",
                "Choose one that was made for chat, such as an Instruct model.",
            )
        self.window: int = getattr(self.network.config, "max_position_embeddings", 2048)
        ends = self.network.generation_config.eos_token_id
        given = [self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self._ends = [token for token in given if token is not None]
        self._generating = threading.Lock()  # One call already uses every core.

    @classmethod
    def with_adapter(cls, folder: Path) -> Self:
        with explaining_load(str(folder)):
            config = json.loads((folder / "adapter_config.json").read_bytes())
            base = config["base_model_name_or_path"]
        model = cls(base)
        with explaining_load(str(folder)):
            model.network = PeftModel.from_pretrained(model.network, folder).merge_and_unload()
        return model

    def render(self, messages: Messages, tools: Any = None, *, for_reply: bool) -> str:
        # Many templates cannot join a content that is null, as that of a tool call may be.
        filled = [{**message, "content": message.get("content") or ""} for message in messages]
        try:
            text: str = self.tokenizer.apply_chat_template(
                filled, tools=tools or None, add_generation_prompt=for_reply, tokenize=False
            )
        except Exception as error:  # A template may raise anything.
            raise InvalidInputError(
                f"The model's chat template refuses these messages: {error}.",
                "Change their roles or their order, or choose another base model.",
            ) from error
        return text

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def padded(self, sequences: Sequence[list[int]]) -> dict[str, Any]:
        """Padded on the left, so that all of them end in the same column."""
        width = max(map(len, sequences))
        tokens = [[self._ends[0]] * (width - len(each)) + each for each in sequences]
        mask = [[0] * (width - len(each)) + [1] * len(each) for each in sequences]
        return {
            "input_ids": torch.tensor(tokens, device=DEVICE),
            "attention_mask": torch.tensor(mask, device=DEVICE),
        }

    def complete(self, prompts: Sequence[list[int]], max_tokens: int) -> list[Completion]:
        """Greedily, so that a skill gets the replies that were scored."""
        width = max(map(len, prompts))
        with self._generating, torch.inference_mode():
            written = self.network.eval().generate(
                **self.padded(prompts),
                max_new_tokens=min(max_tokens, self.window - width),
                do_sample=False,
                eos_token_id=self._ends,
                pad_token_id=self._ends[0],
            )
        return [self._completion(row[width:]) for row in written.tolist()]

    def _completion(self, tokens: list[int]) -> Completion:
        end = next((at for at, token in enumerate(tokens) if token in self._ends), len(tokens))
        text = self.tokenizer.decode(tokens[:end], skip_special_tokens=True)
        return Completion(text, end, is_whole=end < len(tokens))


def load_pretrained(kind: Any, name: str, **options: Any) -> tuple[Any, Any]:
    """A model of one of transformers' `Auto` kinds, and its tokenizer. None of its code is run."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with explaining_load(name):
        model = kind.from_pretrained(name, dtype=torch.float32, trust_remote_code=False, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return model.to(DEVICE), tokenizer


@contextmanager
def explaining_load(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, safetensors and transformers share no base class.
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise InvalidInputError(
            f"The model {name} could not be loaded: {cause:.300}.",
            "Name a model on Hugging Face, which its first use must reach, or a folder with one.",
        ) from error
