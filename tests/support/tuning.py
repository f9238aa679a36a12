"""`stepwell tune` in the test's own process, and networks small enough to train in a second."""

import asyncio
import json
import os
from importlib.util import find_spec

import pytest
from typer.testing import CliRunner

from stepwell import StepwellError
from stepwell.cli.main import app

TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} [SEP] {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


def jsonl(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def measures(verdict):
    return {it["name"]: (it["before"]["mean"], it["after"]["mean"]) for it in verdict["measures"]}


async def tune(stack, *arguments, **settings):
    """Importing torch takes seconds, so these share a process. Our errors are raised."""
    environment = stack.cluster.environment(tenant=stack.tenant, **settings) | {"COLUMNS": "200"}
    command = ["tune", *map(str, arguments)]
    result = await asyncio.to_thread(CliRunner().invoke, app, command, env=environment)
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return result


async def refusal(stack, *arguments, **settings):
    with pytest.raises(StepwellError) as raised:
        await tune(stack, *arguments, **settings)
    return str(raised.value)


def require_torch():
    if find_spec("peft") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make install-tune`")
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)


def _save_tokenizer(folder, texts, *, for_chat):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(set(" ".join(texts).split()))]
    words = {word: at for at, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(words, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        eos_token="[SEP]",
        chat_template=TEMPLATE if for_chat else None,
        model_input_names=["input_ids", "attention_mask", "token_type_ids"],
    ).save_pretrained(folder)
    return len(words)


def tiny_encoder(folder, texts):
    """BERT with random weights, which knows the words of `texts`."""
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=_save_tokenizer(folder, texts, for_chat=False),
        hidden_size=32,
        intermediate_size=64,
        initializer_range=0.1,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=64,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    BertModel(config).save_pretrained(folder)
    return folder


def tiny_chat_model(folder, texts):
    """Llama with random weights, which knows the words of `texts`."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=_save_tokenizer(folder, [*texts, "system user assistant"], for_chat=True),
        hidden_size=32,
        intermediate_size=64,
        initializer_range=0.2,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
        eos_token_id=3,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder
