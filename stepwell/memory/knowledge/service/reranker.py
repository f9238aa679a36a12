"""A cross-encoder, which reads the query and a passage together."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path

from stepwell.core.errors import InvalidInputError, UnavailableError
from stepwell.memory.index.models import model_cache
from stepwell.models.tuned_folders import check_format

_MODEL_FILES = ("model.onnx", "onnx/model.onnx")


class Reranker:
    def __init__(self, setting: str) -> None:
        """Blocks while the model loads, and on its first use downloads."""
        from fastembed.rerank.cross_encoder import TextCrossEncoder

        folder = Path(setting)
        name, path = (_register(folder), str(folder)) if folder.is_dir() else (setting, None)
        try:
            self._model = TextCrossEncoder(
                name, str(model_cache()), threads=1, specific_model_path=path
            )
        except Exception as error:  # The hub, the tokenizer and ONNX Runtime share no base class.
            raise UnavailableError(
                f"The reranker {setting} could not be loaded: {error}",
                "Set STEPWELL_RERANKER to a cross-encoder that fastembed lists, or to a folder "
                "with one.",
            ) from error

    async def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        # One text a batch, because a batch is padded to its longest.
        logits: list[float] = await asyncio.to_thread(
            list, self._model.rerank(query, texts, batch_size=1)
        )
        return [(1 + math.tanh(logit / 2)) / 2 for logit in logits]


def _register(folder: Path) -> str:
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    check_format(folder)
    file = next((file for file in _MODEL_FILES if (folder / file).exists()), None)
    if file is None:
        raise InvalidInputError(
            f"STEPWELL_RERANKER: {folder} holds no model.onnx.",
            "Export a cross-encoder to ONNX there, beside its tokenizer.",
        )
    name = str(folder.resolve())
    if all(model["model"] != name for model in TextCrossEncoder.list_supported_models()):
        TextCrossEncoder.add_custom_model(name, ModelSource(hf=name), file)
    return name
