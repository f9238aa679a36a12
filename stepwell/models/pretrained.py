"""Loading a Hugging Face model, from the hub or a folder. It needs the tune extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from stepwell.core.errors import InvalidInputError

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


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
