"""Transcripts, runs and the command. Where there is a model, it is scripted."""

import json
import tomllib
from pathlib import Path

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages

from stepwell import ConflictError, InvalidInputError
from stepwell.core.settings import load_settings
from stepwell.improve.extraction.draft import Draft
from stepwell.improve.extraction.sources.runs import read_runs
from stepwell.improve.extraction.sources.transcripts import (
    as_recording,
    entries,
    last_task,
    read_transcript,
)
from stepwell.improve.extraction.suggestions import _groups
from stepwell.improve.extraction.writing.prose import Polisher
from stepwell.skills.reading.folder import read_skill
from tests.support.agents import write_agent
from tests.support.commands import Command
from tests.support.model_server import Refusal, Whole
from tests.support.recordings import Drafted, talk, write_transcript

CHAT = talk("Pay A17", ("pay", {"id": "A17"}, "Error: busy"), ("pay", {"id": "A17"}, "paid"))


def anthropic(id, text, **flags):
    use = {"type": "tool_use", "id": id, "name": "pay", "input": {"id": "A17"}}
    result = {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": text}]}
    return [
        {"role": "assistant", "content": [{"type": "thinking"}, use]},
        {"role": "user", "content": [result | flags]},
    ]


def responses(id, text):
    return [
        {"type": "function_call", "call_id": id, "name": "pay", "arguments": '{"id": "A17"}'},
        {"type": "function_call_output", "call_id": id, "output": text},
    ]


REQUEST = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Pay A17"}]
ANTHROPIC = [*REQUEST, *anthropic("a", "busy", is_error=True), *anthropic("b", "paid")]
FILES = {
    "OpenAI": json.dumps(CHAT).encode(),
    "UTF-16": json.dumps(CHAT["messages"], indent=1).encode("utf-16"),
    "lines": "\r\n\r\n".join(map(json.dumps, CHAT["messages"])).encode("utf-8-sig"),
    "Anthropic": json.dumps([{"messages": ANTHROPIC}]).encode(),
    "log": "\n".join(json.dumps({"type": "x", "message": each}) for each in ANTHROPIC).encode(),
    "LangChain": json.dumps(
        dumpd(convert_to_messages([{"content": ""} | each for each in CHAT["messages"]]))
    ).encode(),
    "roles": json.dumps(CHAT).replace('"user"', '"human"').replace('"assistant"', '"ai"').encode(),
    "Responses": json.dumps(
        {"input": [*REQUEST, *responses("a", "Error: busy"), *responses("b", "paid")]}
    ).encode(),
}


def test_a_transcript_without_its_request_is_mentioned(tmp_path):
    assert 'role is "user"' in Drafted(tmp_path, {"messages": CHAT["messages"][1:]}).notes[0]


@pytest.mark.parametrize("shape", FILES)
def test_every_shape_of_transcript_reads_alike(shape, tmp_path):
    (tmp_path / "chat").write_bytes(FILES[shape])
    [recording] = read_transcript(tmp_path / "chat")
    assert recording.said == ["Pay A17"]
    assert [(c.tool, c.arguments, c.text, c.failed) for c in recording.calls] == [
        ("pay", {"id": "A17"}, "busy", True),
        ("pay", {"id": "A17"}, "paid", False),
    ]


BAD = {
    "not JSON": ('{"role": "user"}\n{oops', "not JSON or JSON Lines: .* line 2"),
    "empty": ("", "holds no tool call"),
    "odd": ('[1, {"role": "assistant", "tool_calls": 7, "content": [{}]}]', "holds no tool call"),
    "deep": ("[" * 100_000, "nested too deeply"),
    "unfinished": (json.dumps(talk("Go", ("a", {}, "Error: no"))), "ends in an error"),
    "long": (json.dumps(talk("Go", *[("a", {}, "ok")] * 201)), "201 calls, and the limit is 200"),
    "many": (json.dumps([CHAT] * 51), "51 recordings, and the limit is 50"),
}


@pytest.mark.parametrize("fault", BAD)
def test_unusable_transcript_is_refused_with_the_cause(fault, tmp_path):
    text, cause = BAD[fault]
    (tmp_path / "chat").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        Draft(read_transcript(tmp_path / "chat"))


def test_run_counts_from_its_own_request_with_the_arguments_that_a_person_let_through():
    edited = 'A person changed the arguments to {"id": "B2"}. The result:\npaid'
    latest = talk(
        "Pay an invoice",
        {"role": "assistant", "content": "Which one?"},
        {"role": "user", "content": "B1"},
        ("pya", {}, "Error: there is no tool. The call was not made. Correct it and call again."),
        ("wipe", {}, "A person rejected this call, and it was not made."),
        ("pay", {"id": "B1"}, edited),
    )
    recording = as_recording(last_task(entries(CHAT["messages"] + latest["messages"])), "a run")
    assert recording.said == ["Pay an invoice", "B1"]
    assert [(call.arguments, call.text) for call in recording.calls] == [({"id": "B2"}, "paid")]


def test_greeting_and_an_offer_of_more_help_are_no_part_of_the_request():
    def offer(text):
        return [{"role": "assistant", "content": text}, *CHAT["messages"]]

    greeted = [{"role": "user", "content": "Hi"}, *offer("Hello! How can I help you?")]
    assert as_recording(entries(greeted), "a transcript").request == "Pay A17"
    thread = entries([*greeted, *offer("Is there anything else that you need?")])
    assert last_task(thread) == entries(CHAT["messages"])


async def test_run_that_failed_or_called_no_tool_is_refused(stack):
    failed, plain = [await stack.run(f"def work(state): {body}") for body in ("1 / 0", "pass")]
    with pytest.raises(ConflictError, match="is failed"):
        await read_runs(stack.app, [plain.id, failed.id])
    with pytest.raises(InvalidInputError, match="called no tool"):
        Draft((await read_runs(stack.app, [plain.id]))[0])


def test_work_is_grouped_by_its_steps_whatever_its_fixes_and_small_differences(tmp_path):
    def work(*commands):
        results = ("Error: no" if each.endswith("!") else "ok" for each in commands)
        calls = [("sh", {"command": each.rstrip("!")}, next(results)) for each in commands]
        return talk("Go", *calls)

    builds = [("make a", "scp a b"), ("make a!", "apt add cc", "make a", "scp a b")]
    chats = [*builds, ("make c", "strip c", "scp c b"), ("df -h", "rm -r old")]
    groups = _groups(read_transcript(write_transcript(tmp_path, *(work(*c) for c in chats))))
    assert {outline: len(group) for outline, group in groups.items()} == {
        ("sh make", "sh scp"): 3,
        ("sh df", "sh rm"): 1,
    }


def test_draft_is_granted_only_what_was_called_and_keeps_approvals(tmp_path):
    manifest = (
        'memory = "write"\n[tools]\n"*" = "ask"\n"mcp/desk/*" = "allow"\n"skills/*" = "allow"'
    )
    block = "-----BEGIN {0}-----MIIEow-----END {0}-----".format("PRIVATE KEY")
    token = "ghp_" + "a1B2c3" * 6
    files = {
        "tools.py": f"KEY = '{token} {block}'\ndef pay(): ...\ndef wipe(): ...",
        "scripts/a.py": "",
    }
    origin = read_skill(write_agent(tmp_path, manifest, files))
    turns = [(tool, {}, "ok") for tool in ("pay", "desk__open", "skill_refund", "remember")]
    script = ("run_script", {"path": "scripts/a.py"}, "ok")

    drafted = Draft(
        read_transcript(write_transcript(tmp_path, talk("Go", *turns, script))), origin=origin
    )

    files = drafted.files()
    granted = tomllib.loads(files["skill.toml"].decode())
    assert (granted["memory"], "scripts/a.py" in files) == ("write", True)
    assert granted["tools"] == {
        **dict.fromkeys(("pay", "scripts/a.py", "remember"), "ask"),
        **dict.fromkeys(("mcp/desk/open", "skills/refund"), "allow"),
    }
    assert files["tools.py"].startswith(b"KEY = '[secret] [secret]'\n")


def test_tools_come_from_a_module_and_only_the_missing_are_left_to_write(tmp_path):
    chat = talk("Greet A17", ("get-name", {"id": "A17"}, "x"), ("greet", {}, "ok"))
    drafted = Drafted(tmp_path, chat, tools=b"def get_name(id: str): return id")
    result = drafted.run({"id": "B2"})
    assert result.steps[1].status == "finished"
    assert "Write greet in tools.py" in result.error


def test_draft_never_overwrites(tmp_path):
    draft = Draft(read_transcript(write_transcript(tmp_path, CHAT)), name="../Pay It")
    graph = Path(draft.write(tmp_path / "drafts").path, "graph.py")
    graph.write_text("edited")
    with pytest.raises(ConflictError, match="exists already"):
        draft.write(tmp_path / "drafts")
    assert graph.read_text() == "edited"
    assert list((tmp_path / "drafts").iterdir()) == [tmp_path / "drafts/pay-it"]


def test_command_needs_no_service_and_keeps_drafts_from_where_they_would_be_published(tmp_path):
    def extract(*arguments):
        return Command("skills", "extract", *arguments, cwd=tmp_path).wait()

    chat = write_transcript(tmp_path, CHAT)
    assert "It is not published." in extract(chat).stdout
    for arguments, cause in [
        ((chat, "--into", "skills/new"), "would publish a draft in ./skills"),
        ((chat, "--into", ".", "--name", "skills"), "would publish a draft in ./skills"),
        ((chat, "--polish"), "needs a chat model"),
        (("gone.json",), "Cannot read gone.json"),
    ]:
        refused = extract(*arguments)
        assert (refused.code, cause in refused.stderr) == (1, True)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"chat.jsonl", "drafts"}
    assert not (tmp_path / ".stepwell").exists()


def saying(text):
    return Whole({"choices": [{"message": {"role": "assistant", "content": text}}]})


async def test_model_rewords_the_prose_and_nothing_else(model, tmp_path):
    chat = talk("Pay A17 for a@example.org", ("pay", {"id": "A17"}, "paid"))
    draft = Draft(read_transcript(write_transcript(tmp_path, chat)))
    polisher, plain = Polisher(load_settings()), draft.files()
    good = {"description": "Use when a bill is due.", "instructions": "Call `pay`."}

    model.script(Refusal(400), saying("No."), saying(json.dumps(good | {"instructions": "Relax."})))
    for _ in range(3):
        await draft.polish(polisher)
    assert draft.files() == plain
    causes = ("model failed", "not in the form", "left out pay")
    assert all(cause in note for cause, note in zip(causes, draft.notes[-3:], strict=True))

    model.script(saying(f"```json\n{json.dumps(good)}\n```"))
    await draft.polish(polisher)
    assert [name for name, data in draft.files().items() if data != plain[name]] == ["SKILL.md"]
    assert "example.org" not in model.prompt()
