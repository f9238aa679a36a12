"""`stepwell tune reranker`: a cross-encoder, trained on the candidates that it will be given."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from stepwell.core.errors import InvalidInputError
from stepwell.improve.tuning.data.pairs import Pair, Pairs
from stepwell.improve.tuning.judging.search import Ranking, Search, judge_rankings, rankings
from stepwell.improve.tuning.judging.verdict import Verdict
from stepwell.improve.tuning.progress import Progress
from stepwell.improve.tuning.training.encoders import Encoder
from stepwell.improve.tuning.training.loop import train
from stepwell.improve.tuning.training.recipe import Recipe
from stepwell.memory.knowledge.service.ranking import Reranker

_BATCH = 4
_WRONG_FOR_EACH_RIGHT = 3


@dataclass(frozen=True)
class _Choice:
    query: str
    texts: list[str]
    """The first is right."""


async def tune_reranker(
    search: Search, pairs: Pairs, recipe: Recipe, progress: Progress
) -> Verdict:
    encoder = Encoder(AutoModelForSequenceClassification, recipe.source, num_labels=1)
    with recipe.draft() as draft:
        before = await rankings(search.in_use, pairs.held_out, "Scoring the order in use", progress)
        found = await rankings(search.candidates, pairs.training, "Finding candidates", progress)
        _train(encoder, _choices(pairs.training, found), recipe, progress)
        encoder.export(draft)
        reranker = Reranker(str(draft))

        async def rerank(query: str) -> Ranking:
            candidates = await search.candidates(query)
            scores = await reranker.scores(query, [passage.text for passage in candidates])
            return [
                it for _, it in sorted(zip(scores, candidates, strict=True), key=lambda it: -it[0])
            ]

        after = await rankings(rerank, pairs.held_out, "Scoring the new reranker", progress)
        verdict = judge_rankings(pairs, before, after)
        recipe.adopt(draft, verdict)
    return verdict


def _choices(pairs: Sequence[Pair], found: Sequence[Ranking]) -> list[_Choice]:
    draw, choices = random.Random(0), []
    for pair, ranking in zip(pairs, found, strict=True):
        wrong = [it.text for it in ranking if it.source not in pair.sources]
        # Only a document's best passage, since its others may be about something else.
        right = {it.source: it.text for it in reversed(ranking) if it.source in pair.sources}
        for text in right.values() if wrong else ():
            others = draw.sample(wrong, min(len(wrong), _WRONG_FOR_EACH_RIGHT))
            choices.append(_Choice(pair.query, [text, *others]))
    if not choices:
        raise InvalidInputError(
            "No query finds both a right passage and a wrong one, so a reranker has nothing to "
            "choose between.",
            "If the right ones are never found, tune the embedder first.",
        )
    return choices


def _train(encoder: Encoder, choices: list[_Choice], recipe: Recipe, progress: Progress) -> None:
    def loss_of(batch: Sequence[_Choice]) -> Any:
        queries = [choice.query for choice in batch for _ in choice.texts]
        inputs = encoder.inputs(queries, [text for choice in batch for text in choice.texts])
        scores = encoder.network(**inputs).logits[:, 0].split([len(it.texts) for it in batch])
        return torch.stack([-each.log_softmax(0)[0] for each in scores]).mean()

    train(encoder.network, choices, loss_of, batch_size=_BATCH, recipe=recipe, progress=progress)
