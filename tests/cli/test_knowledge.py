import json
import uuid
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stepwell import InvalidInputError
from stepwell.cli.knowledge import commands


@pytest.fixture(autouse=True)
def deployment(memory_url, redis_server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPWELL_REDIS_URL", redis_server.url)
    monkeypatch.setenv("STEPWELL_MEMORY_URL", memory_url)
    monkeypatch.setenv("STEPWELL_TENANT", uuid.uuid4().hex)
    Path("docs").mkdir()
    Path("docs/policy.md").write_text("# Refunds\n\nThirty days.")


def invoke(*arguments):
    return CliRunner().invoke(commands, arguments, catch_exceptions=False)


def run(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_documents_are_ingested_retrieved_listed_and_removed():
    terms = ("--reader", "staff", "--metadata", '{"year": 2025}')
    assert run("ingest", "docs", "--collection", "c", *terms)["added"] == 1
    assert run("retrieve", "c", "refund") == []
    assert run("retrieve", "c", "refund", "--group", "staff", "--where", '{"year": 1}') == []
    shown = invoke("retrieve", "c", "refund", "--group", "staff").stdout
    assert shown.startswith("[1] policy.md, Refunds")
    assert [(miss["query"], miss["count"]) for miss in run("misses")] == [("refund", 2)]
    assert run("list") == [{"name": "c", "documents": 1, "passages": 1}]
    assert invoke("list", "c").stdout.split()[-3:] == ["policy.md", "1", "staff"]
    with pytest.raises(InvalidInputError, match="--all"):
        run("remove", "c")
    assert run("remove", "c", "--all") == {"removed": 1}
    assert run("list") == []


def test_ingesting_again_keeps_the_readers_and_only_public_opens():
    for flags, readers in (["--reader", "hr"], ["hr"]), ([], ["hr"]), (["--public"], None):
        run("ingest", "docs", "--collection", "c", *flags)
        assert run("list", "c")[0]["readers"] == readers


def test_an_unreadable_file_is_named_and_fails_the_command_only_if_nothing_went_in():
    Path("docs/broken.pdf").write_text("junk")
    mixed, alone = (invoke("ingest", it, "--collection", "c") for it in ("docs", "docs/broken.pdf"))
    assert (mixed.exit_code, alone.exit_code) == (0, 1)
    assert "1 added" in mixed.stdout
    assert "broken.pdf is damaged" in mixed.stderr


def test_progress_goes_to_the_log_and_leaves_the_json_alone():
    for number in range(70):
        Path(f"docs/{number}.txt").write_text("Same")
    result = invoke("ingest", "docs", "--collection", "c", "--json")
    assert json.loads(result.stdout)["added"] == 71
    assert "Ingested 64 of 71 files." in result.stderr


def test_a_document_cannot_command_the_terminal():
    Path("docs/policy.md").write_text("\x1b[2J[red]")
    run("ingest", "docs", "--collection", "c")
    assert "\\x1b[2J[red]" in invoke("retrieve", "c", "red").stdout
