import json
import subprocess
import sys

import numpy as np
import pytest

from stepwell import ConflictError, InvalidInputError, NotFoundError
from stepwell.improve.tuning.data.chats import Chat
from stepwell.improve.tuning.data.examples import is_held_out, read_lines, split
from stepwell.improve.tuning.data.pairs import Pair, gather_pairs
from stepwell.improve.tuning.judging.replies import agreement, is_valid
from stepwell.improve.tuning.judging.verdict import Measure
from stepwell.improve.tuning.training.logistic import best_cut
from stepwell.improve.tuning.training.recipe import Recipe
from tests.support.agents import write_agent
from tests.support.tuning import jsonl, refusal

MISS = "does the zebra crossing sing? ask ada@example.org"


async def test_pairs_come_from_files_eval_cases_and_resolved_misses(stack, tmp_path):
    knowledge, collection = stack.app.knowledge, stack.tenant
    await knowledge.ingest([{"id": it, "text": "Salaries are paid."} for it in "ab"], collection)
    cases = [
        {"input": {"messages": ["hello", "when is pay day?"]}, "expected": "", "sources": ["a"]},
        {"input": {"item": "a pen", "euros": 3}, "expected": "", "sources": ["b", "elsewhere"]},
        {"input": {"item": "no sources"}, "expected": ""},
    ]
    files = {"evals.jsonl": "\n".join(map(json.dumps, cases))}
    manifest = f'knowledge = ["{collection}"]'
    skill = await stack.publish_folder(write_agent(tmp_path, manifest, files, name=collection))
    await knowledge.retrieve(collection, MISS, user="leaver")
    assert (await stack.cli("knowledge", "resolve", collection, MISS, "--source", "b")).code == 0
    assert await knowledge.misses(collection) == []
    file = jsonl(tmp_path / "pairs", [{"query": "When is PAY day", "sources": ["b"]}])

    async def gathered():
        pairs, notes = await gather_pairs(stack.app, collection, [file])
        assert "'elsewhere'" in notes[0]
        return {pair.query: pair.sources for pair in pairs}

    kept = {"When is PAY day": ["a", "b"], "a pen": ["b"]}
    assert await gathered() == kept | {"does the zebra crossing sing? ask [email]": ["b"]}
    await stack.app.erase(user="leaver")
    assert await gathered() == kept
    await stack.app.skills.retire(skill)


async def test_only_a_logged_miss_can_be_resolved_and_only_by_a_stored_document(stack):
    knowledge = stack.app.knowledge
    await knowledge.ingest([{"id": "a", "text": "Salaries are paid."}], "wiki")
    await knowledge.retrieve("wiki", MISS)
    with pytest.raises(NotFoundError, match="no document 'b'"):
        await knowledge.resolve("wiki", MISS, sources=["b"])
    with pytest.raises(NotFoundError, match="No miss"):
        await knowledge.resolve("wiki", "never asked", sources=["a"])
    assert len(await knowledge.misses("wiki")) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_data_reads_the_same_however_it_was_saved(encoding, tmp_path):
    text = '\r\n{"query": "caf\u00e9\u2028?", "sources": ["a"]}\r\n\r\n'
    (tmp_path / "pairs").write_bytes(text.encode(encoding))
    assert read_lines(tmp_path / "pairs", Pair) == [Pair(query="caf\u00e9\u2028?", sources=["a"])]


@pytest.mark.parametrize(
    ("kind", "line", "fault"),
    [
        (Pair, "query,sources", "not JSON"),
        (Pair, '{"query": " ", "sources": []}', "query: String should have at least 1"),
        (Pair, '{"query": "a", "sources": "a.md"}', "sources: Input should be a valid list"),
        (Pair, '{"query": "\\ud800", "sources": []}', "surrogate"),
        (Chat, '{"messages": [{"role": "user", "content": "a"}]}', "no reply to learn from"),
        (Chat, '{"messages": [{"role": "bot", "content": "a"}]}', "messages.0.role"),
    ],
)
def test_bad_line_is_named_with_a_sound_one(kind, line, fault, tmp_path):
    (tmp_path / "data").write_text(f"\n{line}")
    with pytest.raises(InvalidInputError, match=f"line 2: .*{fault}.*Write each line like"):
        read_lines(tmp_path / "data", kind)


def test_query_stays_on_its_side_of_the_split_however_it_is_typed_and_as_data_grows():
    texts = [f"query number {number}" for number in range(1000)]
    assert all(is_held_out(text) == is_held_out(f" {text.upper()}?") for text in texts)
    few, many = (split(texts[:count], str, what="", remedy="")[1] for count in (100, 1000))
    assert 250 < len(many) < 350 and few == [text for text in many if text in texts[:100]]
    with pytest.raises(InvalidInputError, match="too few"):
        split(texts[:4] * 100, str, what="queries", remedy="")


def test_interval_of_a_change_is_paired_and_a_tie_is_no_gain():
    before = np.random.default_rng(0).random(100)
    steady = Measure.of("m", before, before + 0.01)
    assert (
        steady.has_improved and not steady.may_be_chance and steady.after.low < steady.before.high
    )
    assert not Measure.of("m", before, before[::-1]).has_improved
    assert not Measure.of("cost", before, before + 1, higher_is_better=False).has_improved


def test_rare_kind_of_case_counts_as_much_as_a_common_one():
    kinds = [True] * 96 + [False] * 4
    after = Measure.of("m", [0] * 100, [1] * 99 + [0], kinds=kinds).after
    assert after.mean == (1 + 3 / 4) / 2 and 0.5 <= after.low < after.high <= 1


def test_threshold_gives_up_as_much_as_the_costs_allow():
    scores = np.array([0.9, 0.6, 0.5, 0.4, 0.2])
    assert best_cut(scores, np.array([1, -1, -1, 1, -1])) == pytest.approx(0.75)
    assert best_cut(scores, np.array([10, -1, -1, 10, -1])) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("reply", "valid", "agrees"),
    [
        ('```json\n{"b": 2, "a": 1}\n```', True, 1),
        ('{"a": 1, "b": 3}', True, 0.5),
        ('{"a": 1}', False, 0),
        ('{"a": 1, "b": 2', False, 0),
        ('Sure! {"a": 1, "b": 2}', False, 0),
    ],
)
def test_structured_reply_is_scored_by_its_fields(reply, valid, agrees):
    approved = '{"a": 1, "b": 2}'
    assert (is_valid(reply, approved, None), agreement(reply, approved, None)) == (valid, agrees)
    assert not is_valid(reply, approved, {"properties": {"a": {"type": "string"}}})


def test_prose_is_scored_by_its_words():
    assert agreement("It ships today.", "it ships on Monday, not today", None) == pytest.approx(
        2 / 3
    )


@pytest.mark.parametrize(
    "command", ["embedder --collection c", "reranker --collection c", "model s"]
)
async def test_missing_extra_is_named_with_the_remedy(command, stack, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    said = await refusal(stack, *command.split(), "--out", tmp_path / "new")
    assert "lacks torch" in said and "pip install '.[tune]'" in said


def test_routers_the_export_and_chat_models_import_no_torch():
    modules = [f"improve.tuning.{it}" for it in ("skill_router", "lookup_router", "data.approved")]
    imports = ", ".join(f"stepwell.{it}" for it in [*modules, "cli.main", "models.adapter_chat"])
    code = f"import sys, {imports}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_folder_that_holds_something_is_never_written_to(tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(ConflictError, match="may be in use"):
        Recipe("base", tmp_path, 1, 0.1)
