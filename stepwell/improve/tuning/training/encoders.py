"""What tuning an embedder and a reranker share: a text encoder, and its export to ONNX."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from onnxruntime.quantization import quantize_dynamic

from stepwell.core.errors import InvalidInputError
from stepwell.improve.tuning.training.loop import seeded
from stepwell.models.local_model import DEVICE, load_pretrained

_WINDOW = 512
# The start of a passage says what it is about, and the cost of training grows with the rest.
_TRAINED_TOKENS = 160
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Encoder:
    def __init__(self, kind: Any, base: str, **options: Any) -> None:
        seeded()  # A base without a head gets a random one.
        self.network, self._tokenizer = load_pretrained(kind, base, **options)
        self._base = base
        if self._tokenizer.pad_token is None:
            raise InvalidInputError(f"{base} is no text encoder.", "Give --base a model like BERT.")
        positions = getattr(self.network.config, "max_position_embeddings", _WINDOW)
        self._window = min(_WINDOW, positions, self._tokenizer.model_max_length)

    def inputs(self, texts: list[str], seconds: list[str] | None = None) -> Any:
        length = min(_TRAINED_TOKENS, self._window)
        return self._tokenizer(
            texts, seconds, padding=True, truncation=True, max_length=length, return_tensors="pt"
        ).to(DEVICE)

    def export(self, folder: Path) -> None:
        """Write it as ONNX, in 8 bits like the default embedder, since it runs on the CPU."""
        sample = self.inputs(["a query", "a passage, which is longer"]).to("cpu")
        names = [name for name in _INPUTS if name in sample]
        full = folder / "full.onnx"
        self.network.set_attn_implementation("eager")
        with _quiet():
            try:
                # The newer exporter needs more packages, and takes several times as long.
                torch.onnx.export(
                    _FirstOutput(self.network.cpu(), names).eval(),
                    tuple(sample[name] for name in names),
                    str(full),
                    input_names=names,
                    output_names=["output"],
                    dynamic_axes={name: {0: "texts", 1: "tokens"} for name in names},
                    opset_version=17,
                    dynamo=False,
                )
            except RuntimeError as error:
                raise InvalidInputError(
                    f"{self._base} cannot be exported to ONNX: {error!s:.300}",
                    "Give --base a model like BERT, of under 2 GB.",
                ) from error
            # Seven bits of weight, because the eighth overflows on processors without VNNI.
            quantize_dynamic(full, folder / "model.onnx", per_channel=True, reduce_range=True)
        full.unlink()
        self._tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
        limits = {"model_max_length": self._window, "pad_token": self._tokenizer.pad_token}
        (folder / "tokenizer_config.json").write_text(json.dumps(limits))


class _FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """An embedder's token vectors or a reranker's scores, from inputs given by position."""

    def __init__(self, network: Any, names: list[str]) -> None:
        super().__init__()
        self.network, self._names = network, names

    def forward(self, *inputs: Any) -> Any:
        return self.network(**dict(zip(self._names, inputs, strict=True)))[0]


@contextmanager
def _quiet() -> Iterator[None]:
    """Mute the exporter's advice, which is for its programmer. The export is scored afterwards."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
