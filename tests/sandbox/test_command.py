"""What a command finds in the sandbox, and what is left when it ends."""

import asyncio
import os
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

import stepwell
from stepwell.client.doctor import check_sandbox
from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, UnavailableError
from stepwell.sandbox.bubblewrap import find_bubblewrap
from tests.support.programs import require_program, wait_until

WORKER = """
import asyncio, sys
from pathlib import Path
from stepwell.config.settings import Settings
from stepwell.sandbox.command import run
workspace, skill, sandbox, line = sys.argv[1:]
options = {"workspace": Path(workspace), "skill": Path(skill)}
settings = Settings(sandbox=sandbox)
ending = asyncio.run(run(["bash", "-c", line], seconds=60, settings=settings, **options))
print(ending.output + ending.errors, end="")
"""


class Sleeper:
    """A child of a command's, which can be found from outside."""

    def __init__(self, is_isolated):
        self._name = uuid.uuid4().hex
        # Only a sandbox holds a process that leaves its group.
        start = "setsid bash" if is_isolated else "bash"
        self.line = f"{start} -c 'exec -a {self._name} sleep 60' &"

    def is_alive(self):
        return any(
            (each.info["cmdline"] or [""])[0] == self._name
            for each in psutil.process_iter(["cmdline"])
        )


@pytest.fixture
def broken_bubblewrap(tmp_path, monkeypatch):
    program = tmp_path / "bwrap"
    program.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo bubblewrap 0.9.0\n'
        "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    find_bubblewrap.cache_clear()
    yield
    find_bubblewrap.cache_clear()


async def test_skills_scripts_run_on_the_workspace_and_leave_only_their_results(shell, is_isolated):
    (shell.skill / "scripts/shout.py").write_text("def shout(text): return text.upper()")
    (shell.skill / "scripts/x.py").write_text(
        "import sys\nif __package__: from .shout import shout\nelse: from shout import shout\n"
        "open(sys.argv[2], 'w').write(shout(open(sys.argv[1]).read()))"
    )
    (shell.workspace / "in").write_text("text")
    ending = await shell("python scripts/x.py in a && python3 -m scripts.x a b && cat b SKILL.md")
    assert ending == (0, "TEXTas published", "", None, [])
    assert shell.files == ["a", "b", "in"]
    assert not list(shell.skill.rglob("__pycache__"))


async def test_command_has_a_fixed_folder_an_account_and_a_tmp_of_its_own(shell):
    line = "pwd; whoami; cat /tmp/a ~/a; echo kept | tee /tmp/a > ~/a"
    assert [(await shell(line)).output for _ in "ab"] == ["/sandbox/workspace\nsandbox\n"] * 2


async def test_command_can_use_sockets_and_processes_of_its_own(shell):
    source = """
import multiprocessing, socket
with socket.create_server(("localhost", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
    socket.create_connection(tcp.getsockname())
    unix.bind("/tmp/s"); unix.listen(); socket.socket(socket.AF_UNIX).connect("/tmp/s")
print(multiprocessing.Pool(2).map(abs, [-1, -2]))
"""
    assert (await shell.python(source)).output == "[1, 2]\n"


async def test_runtimes_that_reserve_much_memory_run_under_a_low_limit(shell):
    node = Path(require_program("node")).resolve()
    ending = await shell(
        f"{node} -p 6*7 && python -c 'import numpy; print(numpy.ones(3).sum())'",
        sandbox_memory_bytes="200MiB",
        sandbox_paths=[str(node.parents[1])],
    )
    assert (ending.output, ending.errors) == ("42\n3.0\n", "")


async def test_statuses_are_those_of_a_shell(shell, is_isolated):
    assert (await shell("cat; exit 3", stdin=b"fed"))[:2] == (3, "fed")
    assert (await shell("kill -TERM $$")).status == 143
    assert (await shell("no-such-program", "a")).status == 127
    assert (await shell("seq 100000 | head -1")).errors == ""


async def test_skills_file_hides_the_workspaces_which_is_kept_and_named(shell):
    (shell.workspace / "SKILL.md").write_text("the user's")
    (shell.workspace / "scripts").mkdir()
    (shell.workspace / "scripts/json.py").write_text("planted")
    ending = await shell("cat SKILL.md scripts/json.py; rm -rf SKILL.md scripts")
    assert ending.output == "as published"
    assert ending.notes == [
        f"It saw the skill's {name!r}, and not the workspace's." for name in ("SKILL.md", "scripts")
    ]
    assert shell.files == ["SKILL.md", "scripts", "scripts/json.py"]
    assert (shell.workspace / "SKILL.md").read_text() == "the user's"


@pytest.mark.parametrize("make", [Path.touch, lambda path: path.symlink_to(path.parent)])
async def test_link_or_file_in_place_of_a_skills_folder_is_refused(shell, make):
    make(shell.workspace / "scripts")
    with pytest.raises(InvalidInputError, match="'scripts' stands where the skill's own must"):
        await shell("true")
    assert shell.files == ["scripts"]


async def test_commands_in_one_workspace_take_turns(shell):
    line = "mkdir turn && sleep 0.2 && cat SKILL.md && rmdir turn"
    endings = await asyncio.gather(shell(line), shell(line))
    assert endings == [(0, "as published", "", None, [])] * 2


async def test_child_ends_with_its_command(shell, is_isolated):
    child = Sleeper(is_isolated)
    call = asyncio.create_task(shell(f"{child.line} until [ -e go ]; do sleep 0.05; done"))
    await asyncio.to_thread(wait_until, child.is_alive, "the child")
    (shell.workspace / "go").touch()
    assert (await call).status == 0
    wait_until(lambda: not child.is_alive(), "its end", seconds=0 if is_isolated else 10)


async def test_nothing_outlives_a_cancellation(shell, is_isolated):
    child = Sleeper(is_isolated)
    call = asyncio.create_task(shell(f"{child.line} sleep 60"))
    await asyncio.to_thread(wait_until, child.is_alive, "the child")
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    wait_until(lambda: not child.is_alive(), "its end", seconds=0 if is_isolated else 10)
    assert shell.files == []


async def test_nothing_outlives_a_cancellation_while_the_sandbox_is_built(shell):
    before = set(psutil.Process().children(recursive=True))
    for step in range(12):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(shell("sleep 60", network=["example.test"]), step * 0.015)
        assert shell.files == []
    assert set(psutil.Process().children(recursive=True)) <= before


def test_nothing_outlives_a_killed_worker(shell, is_isolated, tmp_path):
    child, temporary = Sleeper(is_isolated), tmp_path / "tmp"
    temporary.mkdir()
    arguments = [shell.workspace, shell.skill, shell.settings["sandbox"], f"{child.line} sleep 60"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", WORKER, *arguments], env=environment) as worker:
        try:
            wait_until(child.is_alive, "the child")
        finally:
            worker.kill()
    wait_until(lambda: not any(temporary.iterdir()), "the supervisor to clean up")
    wait_until(lambda: not child.is_alive(), "its end", seconds=0 if is_isolated else 10)
    assert shell.files == []


def test_python_of_a_project_that_is_its_own_environment_and_is_reached_by_a_link(shell, tmp_path):
    project, library = tmp_path / "project", tmp_path / "library"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project], check=True)
    (tmp_path / "link").symlink_to(project)
    (project / "notes.txt").write_text("private")
    library.mkdir()
    for name in ("pyproject.toml", "single.py", "local_settings.py"):
        (library / name).touch()
    [packages] = project.glob("lib/*/site-packages")
    on_path = [Path(pytest.__file__).parents[1], Path(stepwell.__file__).parents[1], library]
    (packages / "editable.pth").write_text("\n".join(map(str, on_path)))
    record = packages / "single-1.dist-info"
    record.mkdir()
    (record / "direct_url.json").write_text('{"dir_info": {"editable": true}}')
    (record / "top_level.txt").write_text("single")
    line = f"python -c 'import single, yaml' && ls {library} && cat {project}/notes.txt"
    command = [tmp_path / "link/bin/python", "-c", WORKER, shell.workspace, shell.skill]
    output = subprocess.check_output([*command, "bubblewrap", line], cwd=project, text=True)
    assert output == f"single.py\ncat: {project}/notes.txt: No such file or directory\n"


async def test_with_no_sandbox_to_be_had_nothing_runs_unless_the_operator_says_so(
    shell, broken_bubblewrap
):
    with pytest.raises(UnavailableError, match="uid map: Permission denied") as refusal:
        await shell("touch ran")
    assert "STEPWELL_SANDBOX=none" in refusal.value.remedy
    assert shell.files == []
    check = await check_sandbox(Settings())
    assert (check.status, check.remedy) == ("warning", refusal.value.remedy)
    await shell("touch ran", sandbox="none")
    assert shell.files == ["ran"]


async def test_doctor_tries_the_sandbox_and_warns_if_it_is_off():
    assert (await check_sandbox(Settings())).status == "ok"
    assert (await check_sandbox(Settings(sandbox="none"))).status == "warning"


async def test_command_that_is_too_long_is_refused_with_a_remedy(shell):
    with pytest.raises(InvalidInputError, match="Put long text in a file"):
        await shell(f"cat > a <<END\n{'a' * 3_000_000}\nEND")
    assert shell.files == []
