"""What a command cannot reach. Each test also runs with no sandbox, where it does reach it."""

import os
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

import stepwell


def write(path, text="private"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def test_another_threads_files(shell, is_isolated):
    other = write(shell.workspace.parent / "other/a.txt")
    (shell.workspace / "link").symlink_to(other)
    ending = await shell(f"cat {other} ../other/a.txt link")
    assert ending.output == ("" if is_isolated else "private" * 3)


async def test_the_blob_store_in_a_folder_that_commands_see(shell, is_isolated, tmp_path):
    blob, program = write(tmp_path / "opt/blobs/a"), write(tmp_path / "opt/program", "program")
    options = {"blob_url": blob.parent.as_uri(), "sandbox_paths": [str(program.parent)]}
    ending = await shell(f"cat {blob} {program}", **options)
    assert ending.output == ("program" if is_isolated else "privateprogram")


async def test_the_folder_of_other_workspaces_even_if_it_is_named(
    shell, is_isolated, tmp_path, monkeypatch
):
    other = write(tmp_path / "temporary/stepwell-workspaces-other/a.txt")
    monkeypatch.setattr(tempfile, "tempdir", str(other.parents[1]))
    ending = await shell(f"cat {other}", sandbox_paths=[tempfile.gettempdir()])
    assert ending.output == ("" if is_isolated else "private")


@pytest.mark.parametrize("shown", [None, "opt", "opt/app"])
async def test_the_projects_settings_and_stepwells_home(
    shell, is_isolated, tmp_path, monkeypatch, shown
):
    """Also if the project lies in a folder that commands see, such as /usr, or is that folder."""
    project = tmp_path / "opt/app"
    names = [".env", "stepwell.toml", ".stepwell/redis/dump.rdb"]
    files = " ".join(str(write(project / name)) for name in names)
    code = write(project / "main.py", "code")
    program = write(tmp_path / "opt/program", "program")
    monkeypatch.chdir(project)
    paths = [str(tmp_path / shown)] if shown else []
    ending = await shell(f"cat {files} {code} {program}", sandbox_paths=paths)
    seen = {None: "", "opt": "program", "opt/app": "code"}[shown]
    assert ending.output == (seen if is_isolated else "private" * 3 + "codeprogram")


async def test_the_project_around_the_workers_packages(shell, is_isolated):
    """This checkout is an editable install, and holds its virtual environment."""
    beside = Path(stepwell.__file__).parents[1] / "pyproject.toml"
    ending = await shell.python(f"import os, stepwell; print(os.path.exists({str(beside)!r}))")
    assert ending.output == f"{not is_isolated}\n"


async def test_the_machines_accounts(shell, is_isolated):
    ending = await shell("cat /etc/passwd")
    assert (ending.output == Path("/etc/passwd").read_text()) != is_isolated


async def test_writing_outside_the_workspace(shell, is_isolated, tmp_path):
    shown = write(tmp_path / "shown/a.txt")
    line = f"for f in {shown} {tmp_path}/new SKILL.md scripts/new; do echo changed > $f; done"
    await shell(line, sandbox_paths=[str(shown.parent)])
    targets = [shown, tmp_path / "new", shell.skill / "SKILL.md", shell.skill / "scripts/new"]
    changed = [path.exists() and path.read_text() == "changed\n" for path in targets]
    assert changed == [not is_isolated] * 4


@pytest.mark.parametrize("kind", ["path", "abstract", "tcp"])
async def test_a_socket_of_the_machine(shell, is_isolated, kind, tmp_path_factory):
    home = tmp_path_factory.mktemp("s") / "home"
    home.mkdir()
    family, address = {
        "path": (socket.AF_UNIX, str(home / "s")),
        "abstract": (socket.AF_UNIX, f"\0{uuid.uuid4()}"),
        "tcp": (socket.AF_INET, ("127.0.0.1", 0)),
    }[kind]
    with socket.socket(family) as listener:
        listener.bind(address)
        listener.listen()
        connect = f"socket.socket({int(family)}).connect_ex({listener.getsockname()!r})"
        options = {"home": home, "sandbox_paths": [str(home.parent)]}
        ending = await shell.python(f"import socket; print({connect} == 0)", **options)
    assert ending.output == f"{not is_isolated}\n"


async def test_udp(shell, is_isolated):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        address = listener.getsockname()
        await shell(f"echo -n out > /dev/udp/127.0.0.1/{address[1]}")
        listener.sendto(b"nothing", address)
        assert listener.recv(16) == (b"nothing" if is_isolated else b"out")


async def test_another_process_and_its_environment(shell, is_isolated):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "private"}) as other:
        ending = await shell(f"cat /proc/{other.pid}/environ; kill -0 {other.pid}")
    assert (ending.output, ending.status) == (("", 1) if is_isolated else ("KEY=private\0", 0))


async def test_the_workers_variables_and_descriptors_are_never_passed_on(
    shell, is_isolated, monkeypatch, tmp_path
):
    monkeypatch.setenv("SECRET_KEY", "hunter2")
    with write(tmp_path / "open").open() as file:
        os.set_inheritable(file.fileno(), True)
        ending = await shell("env; cat /proc/$PPID/environ; echo; ls -m /proc/self/fd")
    assert "hunter2" not in ending.output
    assert ending.output.splitlines()[-1] == "0, 1, 2, 3"  # The last is the listing's own.


async def test_memory_that_would_not_be_counted(shell, is_isolated):
    source = (
        "import ctypes; c = ctypes.CDLL(None); segment = c.shmget(0, 4096, 0o600);"
        "print(segment >= 0); segment >= 0 and c.shmctl(segment, 0, None)"
    )
    assert (await shell.python(source)).output == f"{not is_isolated}\n"


async def test_namespaces_of_its_own_in_which_it_could_mount(shell, is_isolated):
    assert ((await shell("unshare --user true")).status != 0) == is_isolated


async def test_only_the_workspace_and_the_folders_that_count_as_memory_are_writable(shell):
    paths = ["/", "/dev", "/etc", "/usr", "/usr/src", "/sandbox", f"{sys.prefix}/lib"]
    paths += ["/proc/sys/vm/swappiness", "/proc/sysrq-trigger"]  # These matter under root.
    source = f"import os; print([each for each in {paths} if os.access(each, os.W_OK)])"
    assert (await shell.python(source)).output == "[]\n"
