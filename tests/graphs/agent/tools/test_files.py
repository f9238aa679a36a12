"""A skill's references and scripts."""

import json

import pytest

from stepwell.testing import doubles, run_skill
from tests.support.agents import HELLO, answer_of, write_agent
from tests.support.model_server import call

GRANTED = '[tools]\n"scripts/*" = "allow"'
ECHO = "import json, os, sys\nprint(json.dumps([sys.argv[1:], sys.stdin.read(), dict(os.environ)]))"


@pytest.fixture
def use(tmp_path, model):
    def use(files, *calls, manifest=GRANTED, **options):
        model.script(*calls, "Done")
        return run_skill(write_agent(tmp_path, manifest, files), HELLO, **options)

    return use


def script(name="a.py", *arguments, **options):
    return call("run_script", path=f"scripts/{name}", arguments=arguments, **options)


def test_reference_is_named_at_first_and_read_only_when_asked_for(model, use):
    files = {"references/prices.md": "Tea costs 3 €.".encode("utf-16")}
    use(files, call("read_file", path="./references/prices.md"), manifest="")
    assert "references/prices.md" in model.offered(0)["read_file"]["description"]
    assert "Tea costs" not in json.dumps(model.requests[0])
    assert model.results() == ["Tea costs 3 €."]


def test_long_reference_is_read_in_pages(model, use):
    pages = [call("read_file", path="long.txt", offset=offset) for offset in (0, 15_900)]
    use({"long.txt": "a" * 15_900 + "the end"}, pages, manifest="")
    assert model.results() == ["a" * 15_900 + "\n[It goes on at offset 15900.]", "the end"]


def test_no_file_outside_the_skill_can_be_read(model, use, tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/link.txt").symlink_to(tmp_path / "outside.txt")
    files = {"notes.md": "public", ".env": "private", "evals.jsonl": '{"input": "private"}'}
    paths = ["../outside.txt", str(tmp_path / "outside.txt"), "link.txt", ".env", "evals.jsonl"]
    use(files, [call("read_file", path=path) for path in paths], manifest="")
    assert [text.startswith("Error: The skill has no file") for text in model.results()] == [
        True
    ] * 5


def test_script_needs_approval_unless_granted(use):
    files = {"scripts/a.py": "", "scripts/b.py": ""}
    result = use(files, [script(), script("b.py")], manifest='[tools]\n"scripts/a.py" = "allow"')
    assert [each["arguments"]["path"] for each in result.effects] == ["scripts/a.py"]
    assert [each.value["arguments"]["path"] for each in result.questions] == ["scripts/b.py"]


def test_allowed_tools_does_not_spare_a_script_its_approval(model, tmp_path):
    model.script(script())
    asked_for = "allowed-tools: run_script scripts/a.py Bash(python:*)\n"
    folder = write_agent(tmp_path, "", {"scripts/a.py": ""}, extra=asked_for)
    assert run_skill(folder, HELLO).status == "waiting"


def test_only_with_no_sandbox_does_a_path_that_leads_outside_need_approval(use, monkeypatch):
    outside = ["/data/a.txt", "../a.txt", "data/../../a.txt", "~/a.txt", "--out=/data/a", "-o../a"]
    outside += ["-vo/data/a", "@/data/a", "--body=@../a", "-iFILE:///data/a"]
    inside = ["data/a.txt", "--out=a.txt", "1/2", "wait..."]
    assert answer_of(use({"scripts/a.sh": ""}, script("a.sh", *outside))) == "Done"
    monkeypatch.setenv("STEPWELL_SANDBOX", "none")
    calls = [script("a.sh", path) for path in outside + inside]
    result = use({"scripts/a.sh": ""}, calls, answers=[False] * len(outside))
    assert answer_of(result) == "Done"
    assert [each["arguments"]["arguments"][0] for each in result.effects] == inside


def test_run_that_began_with_no_sandbox_still_heeds_its_rejection(use, monkeypatch):
    monkeypatch.setattr(doubles.Journal, "is_format_1", True)
    monkeypatch.setattr(doubles.Journal, "format_1_pauses", {}, raising=False)
    result = use({"scripts/a.sh": ""}, script("a.sh", "/data/a"), answers=[False])
    assert (answer_of(result), result.effects) == ("Done", [])


def test_only_the_skills_scripts_can_be_run(model, use):
    paths = ["../SKILL.md", "a.py; echo", "data.csv"]
    result = use({"scripts/a.py": "", "scripts/data.csv": ""}, [script(path) for path in paths])
    assert (answer_of(result), result.effects) == ("Done", [])


def test_script_gets_its_arguments_as_text_and_nothing_of_the_environment(model, use, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "hunter2")
    arguments = ["a b", "$(echo x); echo y", "*", "é"]
    use({"scripts/a.py": ECHO}, script("a.py", *arguments, stdin="fed"))
    given, fed, environment = json.loads(model.results()[0].removesuffix("[exit status 0]"))
    assert (given, fed) == (arguments, "fed")
    ours = {"PATH", "HOME", "TMPDIR", "LANG", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"}
    assert environment.keys() - {"LC_CTYPE", "PWD", "SHLVL", "_"} == ours


def test_failure_of_a_script_reaches_the_model(model, use):
    files = {
        "scripts/a.sh": b'\xef\xbb\xbfecho "got $1"\r\necho oh >&2\r\nexit 3\r\n',
        "scripts/b": b"#!/usr/bin/env sh\r\necho fine\r\n",
        "scripts/c": "#!/no/such/program\n",
    }
    use(files, [script("a.sh", "it"), script("b"), script("c"), script("b", "a\0b")])
    failed, fine, missing, unpassable = model.results()
    assert (failed, fine) == ("got it\n[stderr]\noh\n[exit status 3]", "fine\n[exit status 0]")
    assert "/no/such/program" in missing
    assert "null byte" in unpassable


def test_output_is_capped_and_keeps_its_start_and_its_end(model, use):
    use({"scripts/a.py": "print('start', 'x' * 20_000_000, 'end')"}, script(stdin="y" * 200_000))
    [output] = model.results()
    assert output.startswith("start x")
    assert output.endswith("x end\n[exit status 0]")
    assert "cut from 20,000,011 bytes" in output
    assert len(output) < 8000


def test_script_cannot_change_its_skill(model, use):
    source = "cat notes.md; echo changed > notes.md"
    use({"scripts/a.sh": source, "notes.md": "as published"}, script("a.sh"), script("a.sh"))
    for result in model.results():
        assert result.startswith("as published\n[stderr]")
        assert "Read-only file system" in result


def test_model_is_told_which_limit_stopped_a_script(model, use):
    use({"scripts/a.sh": "truncate -s 3G a"}, script("a.sh"))
    assert model.results() == [
        "[stderr]\nIt was stopped at the limit of 2,147,483,648 bytes in the workspace "
        "(STEPWELL_WORKSPACE_BYTES).\nThe workspace is as it was before the command.\n"
        "[exit status 137]"
    ]


def test_script_with_a_network_past_its_time_is_ended_and_a_person_decides(use):
    files = {"scripts/a.sh": "sleep 600 & wait"}
    manifest = f'tool_timeout = 1\nnetwork = ["127.0.0.1:1"]\n{GRANTED}'
    result = use(files, script("a.sh"), manifest=manifest)
    assert [question.kind for question in result.questions] == ["unknown_outcome"]
    assert "tool_timeout" in result.steps[-1].effects[0]["error"]
