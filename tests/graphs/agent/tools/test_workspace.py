"""The shell and the file tools, on a thread's workspace."""

import base64
import io
import json
import random

import pytest
from PIL import Image

from stepwell.testing import run_skill
from tests.support.agents import HELLO, INSTRUCTIONS, answer_of, write_agent
from tests.support.deployment import until, write_skill
from tests.support.model_server import Refusal, call

SHELL = '[tools]\nshell = "allow"\n'
FILE_TOOLS = {"list_files", "read_file", "write_file", "edit_file"}


@pytest.fixture
def use(tmp_path, model):
    def use(*calls, manifest=SHELL, own=None, input=HELLO, **options):
        model.script(*calls, "Done")
        return run_skill(write_agent(tmp_path, manifest, own), input, **options)

    return use


def shell(command):
    return call("shell", command=command)


def read(path, **options):
    return call("read_file", path=path, **options)


def write(path, content="x"):
    return call("write_file", path=path, content=content)


def edit(path, old, new, **options):
    return call("edit_file", path=path, old_text=old, new_text=new, **options)


def encoded(image, format="PNG", **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def images_in(request):
    contents = [m["content"] for m in request["messages"] if isinstance(m["content"], list)]
    urls = [part["image_url"]["url"] for each in contents for part in each if "image_url" in part]
    return [base64.b64decode(url.partition(",")[2]) for url in urls]


@pytest.mark.parametrize(
    ("grants", "offered"),
    [
        ('shell = "allow"', {"shell", *FILE_TOOLS}),
        ('write_file = "allow"', {"write_file", "read_file"}),
        ('"*" = "allow"', {"ping", "read_file"}),
    ],
)
def test_only_a_grant_by_name_gives_the_shell_or_a_file_tool(model, use, grants, offered):
    own = {"tools.py": "def ping(): ...", "notes.md": "a"}
    use(read("in.txt"), manifest=f"[tools]\n{grants}", own=own, files={"in.txt": b"private"})
    assert set(model.offered()) == offered
    assert (model.results() == ["private"]) == ("shell" in offered)


def test_a_function_with_the_name_of_a_file_tool_stays_that_function(model, use):
    own = {"tools.py": "def shell(line: str): return 'mine'\ndef list_files(): return 'mine too'"}
    use([call("shell", line="ls"), call("list_files")], manifest=f'{SHELL}"l*" = "allow"', own=own)
    assert set(model.offered()) == {"shell", "list_files"}
    assert model.results() == ["mine", "mine too"]


@pytest.mark.parametrize(
    ("grants", "asked"),
    [
        ('shell = "ask"', ["read_file", "write_file", "shell", "run_script"]),
        ('shell = "ask"\nread_file = "allow"\n"scripts/*" = "allow"', ["write_file", "shell"]),
        ('shell = "allow"\nwrite_file = "ask"\n"scripts/*" = "ask"', ["write_file", "run_script"]),
        ('shell = "allow"\n"write_*" = "ask"', ["write_file"]),
    ],
)
def test_file_tools_and_scripts_ask_as_the_shell_does_unless_named(use, grants, asked):
    calls = [read("scripts/a.sh"), read("in"), write("out"), shell("true")]
    calls.append(call("run_script", path="scripts/a.sh"))
    options = {"own": {"scripts/a.sh": ""}, "files": {"in": b"a"}}
    for answered, tool in enumerate([*asked, None]):
        result = use(calls, manifest=f"[tools]\n{grants}", answers=[True] * answered, **options)
        assert [each.value["tool"] for each in result.questions] == ([tool] if tool else [])


def test_calls_of_one_reply_see_each_others_files_in_order(model, use):
    tools = (
        "from stepwell import workspace\n"
        "def sign():\n    with (workspace() / 'log').open('a') as file: file.write('4')"
    )
    calls = [
        write("lib/p.py", "print(open('in').read(), end='')"),
        shell("sleep 0.2; python lib/p.py > log"),
        edit("/sandbox/workspace/log", "1", "12"),
        shell("python -m scripts.add"),
        call("sign"),
        read("log"),
        call("list_files"),
    ]
    own = {"scripts/add.py": "open('log', 'a').write('3')", "tools.py": tools}
    result = use(calls, manifest=f'{SHELL}sign = "allow"', own=own, files={"in": b"1"})
    assert (answer_of(result), len(model.requests)) == ("Done", 2)
    assert model.results()[-2] == "1234"
    assert model.results()[-1].splitlines() == [
        *("in (1 bytes)", "lib/", "log (4 bytes)", "lib/p.py (32 bytes)"),
        "scripts/add.py (the skill's)",
    ]
    assert list(result.files) == ["in", "lib/p.py", "log"]


def test_model_waits_for_all_the_calls_when_only_some_are_on_files(model, use):
    calls = [write("a"), call("ping"), write("b"), call("nonsense"), write("c")]
    own = {"tools.py": "def ping(): return 'pong'"}
    result = use(calls, call("ping"), manifest=f'{SHELL}ping = "allow"', own=own)
    assert (answer_of(result), list(result.files)) == ("Done", ["a", "b", "c"])
    assert [len(model.results(request)) for request in range(len(model.requests))] == [0, 5, 6]
    assert model.results(1)[-1] == "Wrote 1 bytes to c."


def test_model_is_told_of_the_workspace_in_a_prompt_whose_start_stays_the_same(model, use):
    use(write("new.txt"), files={"in.csv": b"abc", "two\nlines": b""})
    first, second = (request["messages"] for request in model.requests)
    assert "save each result in the workspace" in first[0]["content"]
    assert first[1]["content"].splitlines()[-2:] == ["in.csv (3 bytes)", '"two\\nlines" (0 bytes)']
    assert second[:2] == first


def test_command_finds_the_file_that_the_message_brought(model, use):
    block = {"type": "file", "base64": "AAE=", "mime_type": "text/csv", "filename": "in.bin"}
    use(shell("wc -c in.bin"), input={"messages": [{"role": "user", "content": [block]}]})
    assert model.requests[0]["messages"][1]["content"][-1]["text"].endswith("\nin.bin (2 bytes)")
    assert model.results() == ["2 in.bin\n[exit status 0]"]


def test_agent_with_no_tool_on_files_is_told_nothing_of_them(model, use):
    use(manifest="", files={"in.csv": b"abc"})
    assert [each["content"] for each in model.requests[0]["messages"]] == [INSTRUCTIONS, "Hello"]


def test_file_tools_reach_nothing_outside_the_workspace(model, use, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("private")
    links = f"ln -s {outside} file; ln -s {tmp_path} dir; ln -s .. up; ln -s loop loop; mkfifo pipe"
    paths = [str(outside), "../outside.txt", "/sandbox/workspace/../x", "a/../../x", "loop"]
    paths += [f"/sandbox/workspace/{outside}", "a" * 5000]
    unsaved = ["file", "dir/outside.txt", "pipe"]
    reads = [each for path in paths + unsaved for each in (read(path), edit(path, "private", "x"))]
    result = use(shell(links), reads, [write(path) for path in paths + unsaved])
    assert all(text.startswith("Error: ") for text in model.results()[1 : -len(unsaved)])
    assert outside.read_text() == "private"
    assert result.files == dict.fromkeys(unsaved, b"x")


def test_links_inside_the_workspace_are_followed_and_a_mode_is_kept(model, use):
    made = "mkdir d; echo 'echo a' > d/p; chmod +x d/p; ln -s d e; ln -s ../notes.md d/n"
    calls = [shell(made), edit("e/p", " a", " b"), shell("d/p"), read("e/n")]
    use(calls, own={"notes.md": "ours"})
    assert model.results()[2:] == ["b\n[exit status 0]", "ours"]


def test_the_skills_files_cannot_be_written_and_its_cases_cannot_be_read(model, use):
    calls = [write("scripts/b.py"), edit("scripts/a.py", "a", "b"), read("evals.jsonl")]
    own = {"scripts/a.py": "a", "evals.jsonl": '{"input": "private"}'}
    assert use([*calls, shell("cat evals.jsonl")], own=own).files == {}
    assert ["read-only" in text for text in model.results()[:2]] == [True, True]
    assert "private" not in model.prompt()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_edit_keeps_the_encoding_and_the_line_ends(use, encoding):
    text = "Voici ce que nous avons commandé hier pour la réunion de l'équipe:\r\nthé\r\neau\r\n"
    result = use(edit("a", "thé\neau", "lait\nbière"), files={"a": text.encode(encoding)})
    assert result.files["a"] == text.replace("thé\r\neau", "lait\r\nbière").encode(encoding)


def test_a_write_or_an_edit_that_cannot_be_right_changes_nothing(model, use, monkeypatch):
    monkeypatch.setenv("STEPWELL_WORKSPACE_BYTES", "20")
    refused = {
        "2 times": edit("d/a", "a", "b"),
        "does not hold": edit("d/a", "c", "b"),
        "Did you mean 'd/a'": edit("d/aa", "a", "b"),
        "is a folder": write("d"),
        "a file in place": write("d/a/b"),
        "STEPWELL_WORKSPACE_BYTES": write("large", "x" * 20),
    }
    result = use(
        [*refused.values(), edit("d/a", "a", "A", replace_all=True)], files={"d/a": b"a a"}
    )
    for words, told in zip(refused, model.results(), strict=False):
        assert words in told
    assert result.files == {"d/a": b"A A"}


def test_long_file_is_paged_and_a_binary_one_is_explained(model, use):
    files = {"long": b"a" * 15_900 + b"end", "a.xlsx": random.Random(0).randbytes(5000)}
    files["cut.png"] = encoded(Image.effect_noise((50, 50), 50))[:200]
    use([read("long"), read("long", offset=15_900), read("a.xlsx"), read("cut.png")], files=files)
    first, second, binary, cut = model.results()
    assert (first, second) == ("a" * 15_900 + "\n[It goes on at offset 15900.]", "end")
    assert "5,000 bytes, and is neither text nor an image" in binary
    assert "cannot be read as an image" in cut


def test_image_reaches_the_model_as_it_was_read_and_stays_out_of_the_state(model, use):
    noise = Image.frombytes("RGB", (2000, 1000), random.Random(0).randbytes(6_000_000))
    own = {"logo.png": encoded(Image.new("RGBA", (4, 2)))}
    calls = [read("page.jpg"), shell("rm page.jpg"), read("logo.png")]
    result = use(calls, own=own, files={"page.jpg": encoded(noise, "JPEG", quality=95)})
    assert model.results()[0] == "page.jpg is an image of 2000 x 1000 pixels, scaled to 1568 x 784."
    assert [each["role"] for each in model.requests[-1]["messages"][-4:]] == [*["tool"] * 3, "user"]
    page, logo = images_in(model.requests[-1])
    assert (Image.open(io.BytesIO(page)).size, len(page) <= 2**20) == ((1568, 784), True)
    assert Image.open(io.BytesIO(logo)).getpixel((0, 0)) == (255, 255, 255)
    assert len(json.dumps(result.output)) < 5000


def test_model_sees_only_the_latest_images_of_this_turn(model, use):
    files = {f"{width}.png": encoded(Image.new("L", (width, 1))) for width in range(1, 13)}
    result = use([read(name) for name in files], files=files)
    widths = [Image.open(io.BytesIO(each)).width for each in images_in(model.requests[-1])]
    assert widths == list(range(3, 13))
    assert ["read it again" in text for text in model.results()[:3]] == [True, True, False]
    use(input={"messages": [*result.output["messages"], *HELLO["messages"]]}, files=files)
    assert (images_in(model.requests[-1]), "read it again" in model.results()[-1]) == ([], True)


def test_model_that_takes_no_images_is_told_so_and_goes_on(model, use):
    files = {"a.png": encoded(Image.new("L", (1, 1)))}
    assert answer_of(use(read("a.png"), Refusal(400, "no images"), files=files)) == "Done"
    assert [len(images_in(request)) for request in model.requests] == [0, 1, 0]
    assert "cannot be shown" in model.results()[0]


@pytest.mark.parametrize(
    ("excess", "told"),
    [
        ("sleep 600", "tool_timeout"),
        ("truncate -s 3G b", "STEPWELL_WORKSPACE_BYTES"),
        ("mkdir -p $(printf 'd/%.0s' {1..70})", "too deep"),
    ],
)
def test_command_that_passes_a_limit_leaves_the_files_as_they_were(model, use, excess, told):
    calls = [shell(f"echo half >> a; {excess}"), shell("cat a; exit 3")]
    result = use(calls, manifest=f"tool_timeout = 2\n{SHELL}", files={"a": b"whole"})
    assert (answer_of(result), result.files) == ("Done", {"a": b"whole"})
    assert told in model.results()[0]
    assert "as it was before the command" in model.results()[0]
    assert model.results()[1] == "whole\n[exit status 3]"


@pytest.mark.parametrize(("sandbox", "network"), [("none", []), ("bubblewrap", ["127.0.0.1:1"])])
def test_person_decides_about_a_cut_off_command_that_could_reach_further(
    use, monkeypatch, sandbox, network
):
    monkeypatch.setenv("STEPWELL_SANDBOX", sandbox)
    manifest = f"tool_timeout = 1\nnetwork = {json.dumps(network)}\n{SHELL}"
    result = use(shell("echo half > a; sleep 600"), manifest=manifest)
    assert ([each.kind for each in result.questions], result.files) == (["unknown_outcome"], {})


def test_graph_calls_the_tools_on_its_own_files_and_a_replay_doubles_nothing(tmp_path):
    source = """
    async def work(state):
        (workspace() / "log").write_text("1")
        try:
            await call_tool("shell", command="echo half >> log; truncate -s 3G b")
        except ToolError:
            pass
        await asyncio.gather(
            call_tool("shell", command="sleep 0.1; printf 2 >> log"),
            call_tool("edit_file", path=str(workspace() / "log"), old_text="2", new_text="23"),
            call_tool("write_file", path="d/a.json", content="[4]"),
        )
        ask("Go on?")
        found = await call_tool("read_file", path="d/a.json")
        return {"result": [found, await call_tool("list_files", path="d")]}
    """
    result = run_skill(write_skill(tmp_path / "s", source, SHELL), answers=[True])
    assert result.output["result"] == [[4], "d/\nd/a.json (3 bytes)"]
    assert result.files == {"d/a.json": b"[4]", "log": b"123"}
    assert len(result.effects) == 6


def test_nothing_of_a_running_command_is_saved_with_another_call(tmp_path):
    source = """
    @effect
    async def beside():
        while not (workspace() / "half").exists():
            await asyncio.sleep(0.01)

    async def work(state):
        (workspace() / "own").write_text("1")
        command = asyncio.create_task(call_tool("shell", command="touch half; sleep 600"))
        await beside()
        command.cancel()
        await asyncio.wait([command])
        raise ValueError(sorted(os.listdir(workspace())))
    """
    result = run_skill(write_skill(tmp_path / "s", source, SHELL))
    assert "['own']" in result.error
    assert result.files == {"own": b"1"}


async def test_with_no_blob_store_only_what_keeps_files_is_refused(own_stack, model):
    stack = await own_stack(**model.settings)
    stack.worker()
    own = {"scripts/a.sh": "echo fine", "scripts/b.sh": "echo fine; touch scratch"}
    name = await stack.publish_folder(write_agent(stack.folder, SHELL, own))

    async def run(*calls):
        model.script(*calls, "Done")
        return await stack.wait(await stack.runs.submit(name, HELLO))

    scripts = [call("run_script", path=path) for path in own]
    assert answer_of(await run([*scripts, shell("echo fine"), read("scripts/a.sh")])) == "Done"
    plain, writing, command, source = model.results()
    assert (plain, command, source) == (*["fine\n[exit status 0]"] * 2, "echo fine")
    assert writing.startswith("fine\n[stderr]\nThe files that it wrote are lost.")
    for refused in (shell("touch a"), write("a")):
        assert "Set STEPWELL_BLOB_URL" in (await run(refused)).error


@pytest.mark.parametrize(("first", "second"), [("none", "bubblewrap"), ("bubblewrap", "none")])
async def test_how_a_cut_off_command_ran_decides_whether_its_successor_asks(
    own_stack, model, tmp_path, first, second
):
    stack = await own_stack(**model.settings, blob_url=str(tmp_path))
    (stall := tmp_path / "stall").touch()
    doomed = stack.worker(sandbox=first, sandbox_paths=[str(stall)])
    model.script(shell(f"while [ -e {stall} ]; do sleep 0.05; done"), "Done")
    run = await stack.runs.submit(
        await stack.publish_folder(write_agent(stack.folder, SHELL)), HELLO
    )
    await until(lambda: stack.events(run, "effect"), "the command to start")
    doomed.kill()
    stall.unlink()
    stack.worker(sandbox=second)
    run = await stack.wait(run)
    if first == "none":
        assert [each.kind for each in run.questions] == ["unknown_outcome"]
        await stack.runs.resume(run.id, {"action": "retry"})
    assert answer_of(await stack.wait(run)) == "Done"


async def test_rejection_holds_on_a_worker_that_would_not_have_asked(own_stack, model):
    stack = await own_stack(**model.settings)
    asking = stack.worker(sandbox="none")
    model.script(call("run_script", path="scripts/a.sh", arguments=["/data"]), "Done")
    agent = write_agent(stack.folder, SHELL, {"scripts/a.sh": "echo ran"})
    run = await stack.wait(await stack.runs.submit(await stack.publish_folder(agent), HELLO))
    asking.kill()
    stack.worker()
    await stack.runs.resume(run.id, False)
    assert answer_of(await stack.wait(run)) == "Done"
    assert model.results() == ["A person rejected this call, and it was not made."]
