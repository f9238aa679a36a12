"""LangGraph's JavaScript SDK, run by Node.js."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import require_program
from tests.support.streams import ASKS

FOLDER = Path(__file__).parents[1] / "javascript"


def test_npm_lock_file_names_no_registry():
    packages = json.loads((FOLDER / "package-lock.json").read_text())["packages"]

    assert len(packages) > 1 and not [name for name in packages if "resolved" in packages[name]]


async def test_javascript_sdk_streams_a_run_and_resumes_it(served):
    node = require_program("node")
    if not (FOLDER / "node_modules").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make install-javascript`")
    command = [node, FOLDER / "converse.mjs", served.url, await served.stack.publish(ASKS)]
    environment = {"API_KEY": await served.key(user="ann")}

    done = await asyncio.to_thread(
        subprocess.run, command, env=environment, capture_output=True, text=True, timeout=60
    )

    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    [interrupt] = seen["paused"][-2]["data"]["__interrupt__"]
    assert interrupt["value"] == {"approve": 1}
    assert [part["event"] for part in seen["resumed"]] == [
        *("metadata", "values", "updates", "values", "end")
    ]
    output = {"given": 1, "result": "yes", "log": ["before", "review"]}
    assert seen["resumed"][-2]["data"] == seen["joined"] == output
    assert seen["created"] == [seen[name][0]["data"]["run_id"] for name in ("paused", "resumed")]
    assert seen["rejoined"] == seen["resumed"][2:]
    assert seen["stateless"][-1]["data"]["status"] == "interrupted"
