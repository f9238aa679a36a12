"""The loop that trains every network."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from transformers import get_linear_schedule_with_warmup

from stepwell.core.errors import InvalidInputError
from stepwell.improve.tuning.progress import Progress, batches, tracked
from stepwell.improve.tuning.training.recipe import Recipe

T = TypeVar("T")

_WARM_UP = 0.1
_LONGEST_GRADIENT = 1.0


def seeded() -> random.Random:
    """Seed torch, so that a recipe always gives the same model. Call it before making weights."""
    torch.manual_seed(0)
    return random.Random(0)


def train(
    network: Any,
    examples: Sequence[T],
    loss_of: Callable[[Sequence[T]], Any],
    *,
    batch_size: int,
    recipe: Recipe,
    progress: Progress,
) -> None:
    draw = seeded()
    steps = [
        batch
        for _ in range(recipe.epochs)
        for batch in batches(draw.sample(examples, len(examples)), batch_size)
    ]
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=recipe.learning_rate)
    schedule = get_linear_schedule_with_warmup(optimiser, int(_WARM_UP * len(steps)), len(steps))
    network.train()
    for batch in tracked(steps, "Training", progress):
        loss = loss_of(batch)
        if not torch.isfinite(loss):
            raise InvalidInputError(
                "Training diverged, and nothing was kept.", "Lower --learning-rate."
            )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    network.eval()
