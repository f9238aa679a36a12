"""Training a LoRA adapter on the replies of chats."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from stepwell.improve.tuning.data.chats import Turn
from stepwell.improve.tuning.progress import Progress
from stepwell.improve.tuning.training.loop import seeded, train
from stepwell.improve.tuning.training.recipe import Recipe
from stepwell.models.local_model import LocalModel

MAX_TOKENS = 2048
_RANK = 8
_BATCH = 4
_IGNORED = -100  # The label that torch leaves out of a loss.


@dataclass(frozen=True)
class Example:
    turn: Turn
    prompt: list[int]
    reply: list[int]


def example_of(turn: Turn, model: LocalModel) -> Example | None:
    """A turn as tokens. None if it is too long, or the chat template cannot show the reply."""
    prompt = model.render(turn.prompt, turn.tools, for_reply=True)
    whole = model.render([*turn.prompt, turn.reply], turn.tools, for_reply=False)
    reply = whole.removeprefix(prompt)
    called = [
        str(call.get("function", {}).get("name")) for call in turn.reply.get("tool_calls", ())
    ]
    if reply == whole or any(name not in reply for name in called):
        return None
    example = Example(turn, model.encode(prompt), model.encode(reply))
    fits = len(example.prompt) + len(example.reply) <= min(MAX_TOKENS, model.window)
    return example if fits else None


def train_adapter(
    model: LocalModel, examples: Sequence[Example], recipe: Recipe, folder: Path, progress: Progress
) -> None:
    """Train an adapter into `folder`. `model` is changed, and of no further use."""
    seeded()
    config = LoraConfig(
        task_type="CAUSAL_LM", r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear"
    )
    network = get_peft_model(model.network, config)

    def loss_of(batch: Sequence[Example]) -> Any:
        # The vocabulary is large, so logits are made only for the columns that hold a reply.
        width = max(len(each.reply) for each in batch)
        inputs = model.padded([each.prompt + each.reply[:-1] for each in batch])
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        output = network(**inputs, position_ids=positions, logits_to_keep=width, use_cache=False)
        logits = output.logits[:, -width:]
        labels = [[_IGNORED] * (width - len(each.reply)) + each.reply for each in batch]
        wanted = torch.tensor(labels, device=logits.device)
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), wanted.flatten())

    train(network, examples, loss_of, batch_size=_BATCH, recipe=recipe, progress=progress)
    network.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card.
