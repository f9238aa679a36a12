"""A real cross-encoder. Its weights are laid out as an ONNX graph here, to spare us torch."""

import json
import shutil
import struct

import numpy as np
import onnx
import pytest
from huggingface_hub import snapshot_download
from onnx import TensorProto, helper, numpy_helper

from stepwell import StepwellError
from stepwell.memory.knowledge.messages import Document, Query, Write
from stepwell.memory.knowledge.sections import Section
from stepwell.memory.knowledge.service.chunking import Chunker
from stepwell.memory.knowledge.service.ranking import Reranker
from stepwell.memory.knowledge.service.retrieval import Retriever
from stepwell.memory.knowledge.service.store import Store
from stepwell.memory.knowledge.service.writing import Writer

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Bert:
    """BERT for one unpadded pair at a time."""

    def __init__(self, safetensors):
        [size] = struct.unpack_from("<Q", safetensors)
        self.header, self.data = json.loads(safetensors[8 : 8 + size]), safetensors[8 + size :]
        self.nodes, self.constants = [], []

    def weights(self, name):
        start, end = self.header[name]["data_offsets"]
        return np.frombuffer(self.data[start:end], "<f4").reshape(self.header[name]["shape"])

    def op(self, kind, *inputs, **attributes):
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.constants.append(
                    numpy_helper.from_array(np.array(each), f"c{len(self.constants)}")
                )
            names.append(each if isinstance(each, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def dense(self, x, name):
        product = self.op("MatMul", x, self.weights(f"{name}.weight").T)
        return self.op("Add", product, self.weights(f"{name}.bias"))

    def norm(self, x, name):
        scale, bias = (self.weights(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        return self.op("LayerNormalization", x, scale, bias, epsilon=1e-12)

    def layer(self, x, name):
        def heads(part, order):
            projected = self.dense(x, f"{name}.attention.self.{part}")
            return self.op("Transpose", self.op("Reshape", projected, [0, 0, 12, 32]), perm=order)

        scores = self.op("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        shares = self.op("Softmax", self.op("Mul", scores, np.float32(32**-0.5)))
        mixed = self.op("MatMul", shares, heads("value", [0, 2, 1, 3]))
        mixed = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, 384])
        attended = self.dense(mixed, f"{name}.attention.output.dense")
        x = self.norm(self.op("Add", x, attended), f"{name}.attention.output")
        wide = self.op("Gelu", self.dense(x, f"{name}.intermediate.dense"))
        return self.norm(
            self.op("Add", x, self.dense(wide, f"{name}.output.dense")), f"{name}.output"
        )

    def model(self):
        words, kinds, positions = (
            self.weights(f"bert.embeddings.{table}_embeddings.weight")
            for table in ("word", "token_type", "position")
        )
        x = self.op("Add", self.op("Gather", words, INPUTS[0]), self.op("Gather", kinds, INPUTS[2]))
        length = self.op("Shape", INPUTS[0], start=1)
        x = self.norm(
            self.op("Add", x, self.op("Slice", positions, [0], length)), "bert.embeddings"
        )
        for number in range(6):
            x = self.layer(x, f"bert.encoder.layer.{number}")
        pooled = self.op("Tanh", self.dense(self.op("Gather", x, 0, axis=1), "bert.pooler.dense"))
        output = helper.make_tensor_value_info(
            self.dense(pooled, "classifier"), TensorProto.FLOAT, None
        )
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "n"]) for name in INPUTS
        ]
        graph = helper.make_graph(self.nodes, "bert", inputs, [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


@pytest.fixture(scope="session")
def cross_encoder(tmp_path_factory):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "model.safetensors"]
    download = snapshot_download("cross-encoder/ms-marco-MiniLM-L6-v2", allow_patterns=files)
    folder = shutil.copytree(download, tmp_path_factory.mktemp("reranker") / "model")
    onnx.save(Bert((folder / "model.safetensors").read_bytes()).model(), folder / "model.onnx")
    return folder


@pytest.mark.parametrize("backend", ["edge"], indirect=True)
async def test_the_reranker_puts_the_answer_above_an_echo(index, settings, cross_encoder):
    texts = {
        "echo": "Many people ask how many people live in Berlin, and where people live in Berlin.",
        "answer": "Berlin has a population of 3.7 million registered inhabitants.",
    }
    documents = [Document(source=id, sections=[Section(text=text)]) for id, text in texts.items()]
    store, address = Store(index), {"tenant": "t", "collection": "c"}
    await Writer(store, Chunker(None, 256)).write(Write(**address, documents=documents))
    query = Query(**address, query="How many people live in Berlin?", k=1)

    async def best(reranker):
        retriever = Retriever(store, settings.model_copy(update={"reranker": reranker}))
        return (await retriever.retrieve(query)).passages[0].source

    assert (await best(None), await best(str(cross_encoder))) == ("echo", "answer")


def test_a_reranker_that_cannot_load_names_the_setting(tmp_path):
    for setting in (str(tmp_path), "no-such-model"):
        with pytest.raises(StepwellError, match="STEPWELL_RERANKER"):
            Reranker(setting)
