"""Requests that schemathesis makes from our OpenAPI document. For a longer search:

STEPWELL_TEST_EXAMPLES=100 STEPWELL_TEST_SEED=2 make test ARGS=tests/server/test_openapi.py
"""

import asyncio
import json
import os
import subprocess
import sys

from tests.support.server import serving, start_server

EXAMPLES = os.environ.get("STEPWELL_TEST_EXAMPLES", "2")
SEED = os.environ.get("STEPWELL_TEST_SEED", "1")
NEVER_ENDS = "^/threads/[^/]+/stream$"


async def test_generated_requests_get_no_server_error(own_stack, memory_url, tmp_path):
    stores = {"memory_url": memory_url, "blob_url": str(tmp_path)}
    stack = await own_stack(**stores, requests_per_minute=0, lease_seconds=10)
    stack.worker()
    run = await stack.run("def step(state):\n    return {'result': 1}", user="u1")
    await stack.app.knowledge.ingest([{"id": "a", "text": "Some words."}], "c")
    real = {"assistant_id": run.skill, "thread_id": run.thread, "run_id": run.id, "collection": "c"}
    (tmp_path / "schemathesis.toml").write_text(_configuration(real | {"graph_id": run.skill}))

    async with serving(stack, start_server(stack.cluster)) as served:
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{served.url}/openapi.json"),
            *("-H", f"x-api-key: {await served.key()}", "-H", "x-stepwell-user: u1"),
            *("--checks", "not_a_server_error", "--phases", "fuzzing", "--mode", "all"),
            *("--seed", SEED, "--max-examples", EXAMPLES, "--generation-database", "none"),
            *("--exclude-path-regex", NEVER_ENDS, "--suppress-health-check", "all"),
        ]
        done = await asyncio.to_thread(
            subprocess.run, command, cwd=tmp_path, capture_output=True, text=True
        )
        print(done.stdout[-20_000:], done.stderr[-2000:])
        assert done.returncode == 0
        # A stream that fails has sent its 200 by then.
        failures = [line for line in served.server.stderr.splitlines() if "request failed" in line]
        assert not failures, json.loads(failures[0])["exception"]


def _configuration(real):
    """Most requests name things that exist, or they would get no further than a 404."""
    lines = ['parameters."body.after_seconds" = 0']  # Or whoever waits for the run waits for years.
    for name, value in real.items():
        drawn = f'{{ dictionary = "{name}", probability = 0.8 }}'
        lines += [f"dictionaries.{name}.values = [{json.dumps(value)}]"]
        lines += [f'parameters."{place}.{name}" = {drawn}' for place in ("path", "body")]
    return "\n".join(lines)
