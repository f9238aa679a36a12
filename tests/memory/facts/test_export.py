import json
import os

import pytest

from stepwell import ConflictError, InvalidInputError
from stepwell.memory.facts.client import MemoryClient

JOBS = [("Works at Acme", "2025-03-01"), ("Works at Globex", "2025-06-01")]


@pytest.fixture
def memory(memory_connection):
    return MemoryClient(memory_connection, "t")


async def test_an_export_restores_everything_and_only_once(memory, memory_connection, tmp_path):
    for text, start in JOBS:
        await memory.remember(text, user="u", key="job", valid_from=start, metadata={"n": 2**70})
    await memory.remember("Cafe\u0301 \u2028 東京", group="g", expires_at="2999-01-01")
    turns = [{"speaker": "u", "text": f"Turn {n}"} for n in range(260)]
    await memory.remember_turns(turns, user="u", conversation="c")
    file, copy = tmp_path / "all.jsonl", MemoryClient(memory_connection, "copy")
    assert await memory.export_file(file) == 263
    file.write_text(file.read_text(), encoding="utf-16", newline="\r\n")
    assert [await it.import_file(file) for it in (copy, copy, memory)] == [263, 0, 0]
    assert await copy.history(user="u") == await memory.history(user="u")
    assert await copy.list(group="g") == await memory.list(group="g")
    assert await memory.export_file(file, group="g") == 1


async def test_an_import_with_a_bad_line_names_it_and_adds_nothing(memory, tmp_path):
    file = tmp_path / "in.jsonl"
    good = '{"user": "u", "text": "Likes tea"}\n\n'
    for bad in ["{", "[]", '{"text": "x"}', '{"user": "u", "text": "x", "cls": 2}']:
        file.write_text(good + bad)
        with pytest.raises(InvalidInputError, match=r"in\.jsonl, line 3.*Nothing was imported"):
            await memory.import_file(file)
    assert await memory.list(user="u") == []
    file.write_text(good)
    assert [await memory.import_file(file) for _ in range(2)] == [1, 0]


async def test_an_export_of_a_later_format_is_refused_as_such(memory, tmp_path):
    (file := tmp_path / "in.jsonl").write_text('{"format": 2, "words": "Likes tea"}')
    with pytest.raises(ConflictError, match=r"line 1 is in format 2.*upgrade Stepwell"):
        await memory.import_file(file)


async def test_imported_turns_without_ids_stay_apart(memory, tmp_path):
    said = {"user": "u", "text": "Yes", "kind": "episode", "conversation": "c", "speaker": "Al"}
    file = tmp_path / "in.jsonl"
    file.write_text("\n".join(json.dumps(said | {"position": n}) for n in range(3)))
    assert [await memory.import_file(file) for _ in range(2)] == [3, 0]


async def test_an_export_replaces_only_a_file_and_writes_through_a_link(memory, tmp_path):
    await memory.remember("Likes tea", user="u")
    pipe, link, file = tmp_path / "pipe", tmp_path / "link", tmp_path / "file"
    os.mkfifo(pipe)
    for path in (pipe, tmp_path):
        with pytest.raises(InvalidInputError, match="is not a file"):
            await memory.export_file(path)
    link.symlink_to(file)
    await memory.export_file(link)
    assert pipe.is_fifo() and link.is_symlink()
    assert json.loads(file.read_text())["text"] == "Likes tea"
