"""Turning text into vectors, with a model of fastembed's, a local folder or a provider."""

import asyncio
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tokenizers import Tokenizer

from stepwell.config.settings import DEFAULT_EMBEDDER
from stepwell.core.errors import InvalidInputError, UnavailableError
from stepwell.models.tuned_folders import check_format

T = TypeVar("T")

POOLING = "1_Pooling/config.json"
_MODEL_FILES = ("model.onnx", "onnx/model.onnx", "model*.onnx", "onnx/model*.onnx")

_FEW_TEXTS = 4


class Model(Protocol):
    name: str
    window: int
    tokenizer: Tokenizer | None
    batch_size: int

    def embed(self, texts: list[str]) -> list[list[float]]: ...

    def embed_query(self, text: str) -> list[float]: ...


def model_cache() -> Path:
    """Where downloaded models are kept."""
    if chosen := os.environ.get("FASTEMBED_CACHE_PATH"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepwell" / "models"


def load_model(setting: str) -> Model:
    if Path(setting).is_dir():
        return _from_folder(Path(setting))
    if ":" in setting:
        return ProviderModel(setting)
    if setting == DEFAULT_EMBEDDER:
        _register(setting, "onnx/model_quantized.onnx", "MEAN")
    if not _is_registered(setting):
        raise InvalidInputError(
            f"STEPWELL_EMBEDDER: {setting!r} is neither a folder nor a model that fastembed lists.",
            "Name one of those, or a LangChain provider as in openai:text-embedding-3-small.",
        )
    return OnnxModel(setting)


class OnnxModel:
    batch_size = 8

    def __init__(self, name: str, folder: Path | None = None) -> None:
        from fastembed import TextEmbedding

        self.name = name
        try:
            # With one thread a call stays on its caller's, so our pools decide who gets the cores.
            self._model = TextEmbedding(
                name, str(model_cache()), threads=1, specific_model_path=folder and str(folder)
            )
        except Exception as error:  # The hub, the tokenizer and ONNX Runtime share no base class.
            raise UnavailableError(
                f"The embedder {folder or name} could not be loaded: {error}",
                "Its first use needs Hugging Face; without that, set STEPWELL_EMBEDDER to a folder "
                "with the model.",
            ) from error
        loaded: Any = self._model.model
        self.window: int = (loaded.tokenizer.truncation or {}).get("max_length", 512)
        tokenizer = Tokenizer.from_str(loaded.tokenizer.to_str())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.tokenizer: Tokenizer | None = tokenizer

    def embed(self, texts: list[str]) -> list[list[float]]:
        return [vector.tolist() for vector in self._model.passage_embed(texts)]

    def embed_query(self, text: str) -> list[float]:
        [vector] = self._model.query_embed(text)
        return list(vector.tolist())


class ProviderModel:
    # Providers do not say, and nearly all read at least this much.
    window = 512
    tokenizer: Tokenizer | None = None
    batch_size = 64

    def __init__(self, name: str) -> None:
        from langchain.embeddings import init_embeddings

        self.name = name
        # OpenAI's client would send token ids, which other servers of that API do not accept.
        options = {"check_embedding_ctx_length": False} if name.startswith("openai:") else {}
        self._embeddings = self._ask(lambda: init_embeddings(name, provider=None, **options))

    def embed(self, texts: list[str]) -> list[list[float]]:
        return self._ask(lambda: self._embeddings.embed_documents(list(map(self._cut, texts))))

    def embed_query(self, text: str) -> list[float]:
        return self._ask(lambda: self._embeddings.embed_query(self._cut(text)))

    def _cut(self, text: str) -> str:
        """A local model truncates a long text, where a provider would refuse it."""
        return text[: self.window * 8]

    def _ask(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except Exception as error:  # Each provider has error classes of its own.
            raise UnavailableError(
                f"The embedder {self.name} failed: {error}",
                "Check STEPWELL_EMBEDDER, and the provider's package and key.",
            ) from error


def _from_folder(folder: Path) -> Model:
    check_format(folder)
    file = next((file for glob in _MODEL_FILES for file in sorted(folder.glob(glob))), None)
    if file is None:
        raise InvalidInputError(
            f"STEPWELL_EMBEDDER: {folder} holds no model.onnx.",
            "Export the model to ONNX there, beside tokenizer.json and tokenizer_config.json.",
        )
    # Named by content: the folder may move, and another model put in its place is noticed.
    with file.open("rb") as weights:
        name = f"folder-{hashlib.file_digest(weights, 'sha256').hexdigest()[:16]}"
    pooling = folder / POOLING
    first_token = pooling.exists() and json.loads(pooling.read_bytes()).get(
        "pooling_mode_cls_token"
    )
    _register(name, str(file.relative_to(folder)), "CLS" if first_token else "MEAN")
    return OnnxModel(name, folder)


def _is_registered(name: str) -> bool:
    from fastembed import TextEmbedding

    return any(name.lower() == it["model"].lower() for it in TextEmbedding.list_supported_models())


def _register(name: str, file: str, pooling: str) -> None:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if not _is_registered(name):
        # The length of the vectors is measured later: fastembed only displays this one.
        source = ModelSource(hf=name)
        TextEmbedding.add_custom_model(name, PoolingType[pooling], True, source, 0, file)


class Embedder:
    """A model with its threads, in which queries never wait behind bulk work.

    Attributes:
        name: What collections remember it by.
        dimensions: The length of its vectors.
        window: The most tokens that it reads of a text, special tokens included.
        tokenizer: A `tokenizers.Tokenizer` that neither truncates nor pads. None for a provider.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.name, self.window, self.tokenizer = model.name, model.window, model.tokenizer
        self.dimensions = len(model.embed_query("dimensions"))
        cores = os.cpu_count() or 1
        self._urgent = ThreadPoolExecutor(max(2, cores), "embed")
        self._bulk = ThreadPoolExecutor(min(max(1, cores // 2), 8), "embed-bulk")

    async def embed_query(self, text: str) -> list[float]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._urgent, self._model.embed_query, text)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Embed documents. More than a few count as bulk work, which gets half of the cores."""
        loop = asyncio.get_running_loop()
        pool = self._urgent if len(texts) <= _FEW_TEXTS else self._bulk
        # A batch is padded to its longest text, so texts of a length go together.
        ordered = sorted(dict.fromkeys(texts), key=len)
        size = self._model.batch_size
        batches = await asyncio.gather(
            *(
                loop.run_in_executor(pool, self._model.embed, ordered[at : at + size])
                for at in range(0, len(ordered), size)
            )
        )
        vectors = dict(zip(ordered, (each for batch in batches for each in batch), strict=True))
        return [vectors[text] for text in texts]

    def close(self) -> None:
        for pool in (self._urgent, self._bulk):
            pool.shutdown(wait=False, cancel_futures=True)
