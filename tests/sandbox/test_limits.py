"""Each limit, against a program that would go only a little past it, and then waits."""

import pytest

WAIT = "\nimport time; time.sleep(30)"
CHUNKS = "for _ in range(100): os.write(file, bytes(1 << 20))"
HOGS = {
    "heap": "kept = b'x' * (100 << 20)",
    "children": "import os; os.fork(); os.fork(); kept = b'x' * (25 << 20)",
    "shared": "import mmap; kept = mmap.mmap(-1, 100 << 20); kept[::4096] = b'x' * 25600",
    "memfd": f"import os; file = os.memfd_create('a')\n{CHUNKS}",
    "deleted": f"import os; file = os.open('a', os.O_CREAT | os.O_RDWR); os.unlink('a')\n{CHUNKS}",
}


async def test_time(shell, is_isolated):
    ending = await shell("sleep 30", seconds=0.5)
    assert (ending.status, ending.stopped_by) == (137, "time")
    assert ending.notes == ["It was stopped after 0.5 s, the skill's tool_timeout."]


@pytest.mark.parametrize("kind", HOGS)
async def test_memory(shell, kind):
    ending = await shell.python(HOGS[kind] + WAIT, sandbox_memory_bytes="64MiB")
    assert ending.stopped_by == "memory"
    assert "67,108,864 bytes of memory" in ending.notes[0]
    assert "STEPWELL_SANDBOX_MEMORY_BYTES" in ending.notes[0]


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm", "~", "/var/tmp"])
async def test_temporary_files_count_as_memory(shell, folder):
    ending = await shell(f"head -c 20M /dev/zero > {folder}/a", sandbox_memory_bytes="16MiB")
    assert ending.stopped_by == "memory"


async def test_memory_that_is_only_reserved_or_is_shared_by_forks_is_within_the_limit(shell):
    source = (
        "import mmap, os, time; reserved = mmap.mmap(-1, 1 << 30); kept = b'x' * (30 << 20)\n"
        "os.fork(); os.fork(); time.sleep(0.5)"
    )
    ending = await shell.python(source, sandbox_memory_bytes="64MiB")
    assert (ending.status, ending.stopped_by) == (0, None)


@pytest.mark.parametrize(
    "start",
    ["subprocess.Popen(['sleep', '30'])", "threading.Thread(target=time.sleep, args=[30]).start()"],
)
async def test_processes_and_threads(shell, start):
    source = f"import subprocess, threading, time\nfor _ in range(12): {start}{WAIT}"
    assert (await shell.python(source, sandbox_processes=10)).stopped_by == "processes"


async def test_with_no_sandbox_memory_and_processes_have_no_limit(shell):
    line = f'for i in $(seq 12); do sleep 1 & done; python -c "{HOGS["heap"]}"; wait'
    ending = await shell(line, sandbox="none", sandbox_processes=10, sandbox_memory_bytes="64MiB")
    assert (ending.status, ending.stopped_by) == (0, None)


async def test_output(shell, is_isolated):
    line = "head -c 600 /dev/zero; head -c 600 /dev/zero >&2; sleep 30"
    assert (await shell(line, sandbox_output_bytes=1000)).stopped_by == "output"


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("head -c 600 /dev/zero | tee a > b; sleep 30", "workspace_bytes"),
        ("truncate -s 1001 sparse", "workspace_bytes"),
        ("mkdir d; truncate -s 1001 d/a; chmod 0 d .; sleep 30", "workspace_bytes"),
        ("mkdir d; touch d/{1..10}; sleep 30", "workspace_files"),
        ("mkdir d; truncate -s 1000 d/a; touch d/{1..7}; ln -s /usr link", None),
    ],
)
async def test_workspace(shell, is_isolated, line, limit):
    ending = await shell(line, workspace_bytes=1000, workspace_files=10)
    assert (ending.stopped_by, ending.status) == (limit, 137 if limit else 0)


async def test_folders_too_deep_to_measure_are_past_the_limit(shell):
    assert (await shell(f"mkdir -p {'d/' * 201}")).stopped_by == "workspace_files"
