"""Turning text into vectors, with queries never waiting behind bulk work."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from stepwell.memory.index.models import Model

_FEW_TEXTS = 4


class Embedder:
    """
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
