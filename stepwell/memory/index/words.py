"""BM25 vectors, the same for both back ends."""

import re
import unicodedata

from qdrant_edge import Bm25, Bm25Config

from stepwell.memory.index.backend import Sparse

# Thai, kana, Han and Hangul, where spaces do not mark off the words that people search for.
_UNSPACED = re.compile(
    "[\u0e00-\u0e7f\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f]+"
)


class Words:
    def __init__(self, typical_words: int) -> None:
        self._bm25 = Bm25(Bm25Config(avg_len=typical_words, ascii_folding=True))

    def of_document(self, text: str) -> Sparse:
        vector = self._bm25.embed_document(_spaced(text))
        return Sparse(vector.indices, vector.values)

    def of_query(self, text: str) -> Sparse:
        vector = self._bm25.embed_query(_spaced(text))
        return Sparse(vector.indices, vector.values)


def _spaced(text: str) -> str:
    return _UNSPACED.sub(_characters_and_pairs, unicodedata.normalize("NFKC", text))


def _characters_and_pairs(match: re.Match[str]) -> str:
    # Edge's multilingual tokenizer guesses the language, and so splits 東京 alone in one way and
    # inside a Japanese sentence in another.
    run = match[0]
    return " ".join(["", *run, *(run[at : at + 2] for at in range(len(run) - 1)), ""])
