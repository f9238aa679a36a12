"""A real chat model of 135 million weights, served by llama.cpp on loopback."""

import json
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy as np
from huggingface_hub import hf_hub_download

from tests.support.programs import free_port, require_program, wait_until

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def small_model(folder):
    """Gives the server's URL."""
    program, port = require_program("llama-server"), free_port()
    weights = folder / "model.gguf"
    _convert(weights)
    options = f"--host 127.0.0.1 --port {port} --ctx-size 2048 --n-predict 16 --temp 0 --threads 1"
    with subprocess.Popen([program, "--model", weights, *options.split()]) as server:

        def is_ready():
            assert server.poll() is None, "llama-server ended"
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

        try:
            wait_until(is_ready, "llama-server", seconds=120)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            weights.unlink()


def _fetch(name):
    return Path(hf_hub_download(REPOSITORY, name))


def _convert(target):
    """The makers publish no GGUF of this size, and llama.cpp's converter needs torch."""
    config, tokenizer, chat = (
        json.loads(_fetch(f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, tokenizer)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])
    _add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer):
    ids, kinds = tokenizer["model"]["vocab"], gguf.TokenType
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if each in control else kinds.NORMAL for each in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def _add_weights(writer, config):
    stored = np.memmap(_fetch("model.safetensors"), np.uint8, "r")
    start = 8 + int.from_bytes(stored[:8].tobytes(), "little")
    index = json.loads(stored[8:start].tobytes())
    index.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, place in index.items():
        bfloats = stored[start:][slice(*place["data_offsets"])].view(np.uint16)
        weights = (bfloats.astype(np.uint32) << 16).view(np.float32).reshape(place["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, and not its two halves.
            halves = weights.reshape(-1, 2, head // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = np.float16 if weights.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(kind))
