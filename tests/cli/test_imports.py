"""Importing LangGraph takes seconds, which only a process that runs graphs should spend."""

import asyncio
import subprocess
import sys

import pytest

HEAVY = {"langgraph", "langchain", "langchain_core", "fastapi", "fastembed", "torch"}
SUBMIT = """
import stepwell
with stepwell.connect_sync() as app:
    app.runs.wait(app.runs.submit("light", {"given": 1}).id, timeout=60)
"""
COMMANDS = {
    "help": ["-m", "stepwell", "--help"],
    "run": ["-m", "stepwell", "run", "light", "--input", '{"given": 1}'],
    "client": ["-c", SUBMIT],
}


@pytest.mark.parametrize("command", COMMANDS)
async def test_help_and_submitting_import_nothing_heavy(stack, command):
    await stack.publish("def work(state): mark('ran')", name="light")
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-X", "importtime", *COMMANDS[command]],
        cwd=stack.folder,
        env=stack.cluster.environment(tenant=stack.tenant),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert stack.marks == ([] if command == "help" else ["ran"])
    modules = (line.rpartition("|")[2].strip() for line in done.stderr.splitlines())
    packages = {module.partition(".")[0] for module in modules}
    assert "stepwell" in packages
    assert not HEAVY & packages
