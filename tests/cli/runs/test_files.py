"""`stepwell run --file` and `stepwell files`, each in a process of its own."""

from tests.support.skill_folders import write
from tests.support.workspaces import texts

JOINS = """
def join(state):
    parts = sorted(it for it in workspace().rglob("*") if it.is_file())
    (workspace() / "all.txt").write_text("".join(it.read_text() for it in parts))
"""


async def refusal(stack, *arguments):
    command = await stack.cli(*arguments)
    assert command.code == 1 and "Traceback" not in command.stderr, command.stderr
    return command.stderr


async def test_run_takes_files_and_folders_and_says_how_to_get_what_it_left(stack):
    skill = await stack.publish(JOINS)
    write(stack.folder, {"in/a.txt": "1", "data/deep/b.txt": "2", "data/.env": "KEY=1"})
    (stack.folder / "data/link").symlink_to(".env")

    ran = await stack.cli("run", skill, "--thread", "t", "--file", "in/a.txt", "--file", "data")

    assert await texts(stack, "t") == {"a.txt": "1", "data/deep/b.txt": "2", "all.txt": "12"}
    assert "Left out data/.env" in ran.stderr and "all.txt (2 bytes)" in ran.stdout
    await stack.cli(*ran.stdout.split("`")[1].split()[1:])
    assert (stack.folder / "workspace/data/deep/b.txt").read_text() == "2"
    assert (await stack.cli("run", skill, "--thread", "t", "--json")).json["status"] == "succeeded"


async def test_files_are_put_listed_read_and_deleted(stack):
    write(stack.folder, {"a.txt": "1", "b.txt": "22"})
    put = await stack.cli("files", "put", "t", "a.txt", "b.txt", "--user", "ana", "--json")
    await stack.cli("files", "put", "t", "b.txt", "--as", "in/c.txt")

    assert (await stack.threads.get("t")).user == "ana"
    assert (await stack.cli("files", "get", "t", "in/c.txt", "--out", "-")).stdout == "22"
    [got] = (await stack.cli("files", "get", "t", "in/c.txt", "--json")).json
    assert (got["local_path"], (stack.folder / "c.txt").read_text()) == ("c.txt", "22")
    assert (await stack.cli("files", "delete", "t", "in", "--json")).json == {"deleted": "in"}
    assert (await stack.cli("files", "list", "t", "--json")).json == put.json
    assert "has no file 'in'" in await refusal(stack, "files", "get", "t", "in")


async def test_local_files_that_are_missing_or_clash_are_refused_before_any_is_put(stack):
    write(stack.folder, {"x/a": "1", "y/a": "2"})
    assert "Cannot read absent" in await refusal(stack, "files", "put", "t", "x/a", "absent")
    assert "would both be a" in await refusal(stack, "files", "put", "t", "x/a", "y/a")
    assert await stack.threads.list() == []


async def test_get_replaces_nothing_unasked_and_follows_no_link_out_of_its_folder(stack):
    for path in ("a", "sub/b"):
        await stack.app.files.put("t", path, b"new")
    write(stack.folder, {"out/sub/b": "mine", "linked/other": "", "elsewhere/b": "mine"})
    (stack.folder / "linked/sub").symlink_to("../elsewhere")

    assert "--force" in await refusal(stack, "files", "get", "t", "--out", "out")
    assert not (stack.folder / "out/a").exists()
    assert "A link" in await refusal(stack, "files", "get", "t", "--out", "linked", "--force")
    await stack.cli("files", "get", "t", "--out", "out", "--force")

    assert [(stack.folder / it).read_text() for it in ("out/sub/b", "elsewhere/b")] == [
        "new",
        "mine",
    ]


async def test_name_commands_neither_the_terminal_nor_the_disk(stack):
    await stack.app.files.put("t", "a\x1b[2J\nb\u202e", b"1", executable=True)

    for command in (("list", "t"), ("get", "t")):
        shown = (await stack.cli("files", *command)).stdout
        assert "2J" in shown and not {"\x1b", "\u202e"} & set(shown) and "\nb" not in shown

    [file] = (stack.folder / "workspace").iterdir()
    assert file.name == "a%1B[2J%0Ab%E2%80%AE" and not file.stat().st_mode & 0o111
