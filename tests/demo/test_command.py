"""`stepwell demo` as a process. Each test starts the whole demo, so each checks several things."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

import pytest

from stepwell.demo import story
from tests.support.programs import free_port, require_program, wait_until

PATIENCE = 200
SCRIPTED_SUMMARY = "A missing column broke 2.4.0, and the shop is back on 2.3.0."


class Demo:
    def __init__(self, folder, *options, on_terminal=False, skill=story.SKILL, **variables):
        self.cwd, self.temporary = folder / "project", folder / "temporary"
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.temporary.mkdir()
        self._shown = b""
        self._screen, screen_side = pty.openpty() if on_terminal else os.pipe()
        script = (
            "from pathlib import Path; from stepwell.cli.main import main; "
            f"from stepwell.demo import story; story.SKILL = Path({str(skill)!r}); main()"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", script, "demo", *options],
            cwd=self.cwd,
            env=os.environ | {"TMPDIR": str(self.temporary), "COLUMNS": "200", **variables},
            stdin=screen_side if on_terminal else subprocess.DEVNULL,
            stdout=subprocess.PIPE if "--json" in options else screen_side,
            stderr=screen_side,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(screen_side)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def shown(self):
        return re.sub(r"\x1b\[[\d;]*m", "", self._shown.decode(errors="replace"))

    def wait_for(self, text, times=1):
        wait_until(
            lambda: self.shown.count(text) >= times or not self._reader.is_alive(), text, PATIENCE
        )
        assert self.shown.count(text) >= times, self.shown

    def type(self, line):
        os.write(self._screen, f"{line}\n".encode())

    def finish(self):
        """Its exit status, once it is seen to have left nothing behind."""
        self.stdout, _ = self.process.communicate(timeout=PATIENCE)
        self._reader.join(PATIENCE)
        assert "Traceback" not in self.shown
        assert list(self.temporary.iterdir()) == []
        assert self.processes() == []
        links = Path(f"/tmp/stepwell-{os.getuid()}").glob("*")
        assert not [it for it in links if str(self.temporary) in os.path.realpath(it)]
        return self.process.returncode

    def processes(self):
        """Those that name its temporary folder, in their command or their environment."""
        command = [require_program("ps"), "axeww", "-o", "command="]
        listing = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        return [line[:200] for line in listing.splitlines() if str(self.temporary) in line]

    def _read(self):
        with suppress(OSError), os.fdopen(self._screen, "rb", buffering=0) as screen:
            while data := screen.read(4096):
                self._shown += data


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*options, **details):
        started.append(Demo(tmp_path / str(len(started)), *options, **details))
        return started[-1]

    yield start
    for demo in started:
        demo.process.terminate()
        demo.process.wait()


@pytest.fixture
def scripted_model():
    """A server that speaks OpenAI's protocol, and streams one scripted reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.requests.append((self.headers["authorization"], json.loads(body)))
            delta = {"role": "assistant", "content": SCRIPTED_SUMMARY}
            chunk = {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_demo_survives_its_kill_using_only_the_model_settings_of_the_project(
    start, scripted_model, tmp_path
):
    project = tmp_path / "0" / "project"
    nowhere = f"127.0.0.1:{free_port()}"
    files = {
        ".env": f"STEPWELL_MODEL=openai:scripted\nOPENAI_API_KEY=key\n"
        f"OPENAI_BASE_URL=http://127.0.0.1:{scripted_model.server_address[1]}/v1\n"
        f"STEPWELL_QDRANT_URL=http://{nowhere}\n",
        "stepwell.toml": f'memory_url = "http://{nowhere}"\nrequire_review = true\n',
        "skills/broken/graph.py": "raise SystemExit",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    before = sorted(project.rglob("*"))

    demo = start("--json", STEPWELL_REDIS_URL="not a URL", STEPWELL_HOME=str(project / "home"))

    assert demo.finish() == 0, demo.shown
    report = json.loads(demo.stdout)
    assert report["ok"] and len(report["checks"]) == 5
    assert report["changes"] == [
        *("snapshot orders", "refusal 2.3.0", "migration to schema 1"),
        *(f"deploy 2.3.0 on web-{n}" for n in "123"),
    ]
    assert list(report["sources"]) == ["state", "memory", "knowledge", "skill"]
    assert re.search("approves by itself.*SIGKILL.*journal has the revert", demo.shown, re.DOTALL)
    assert report["run"]["output"]["summary"] == SCRIPTED_SUMMARY
    [(authorization, request)] = scripted_model.requests
    assert authorization == "Bearer key"
    assert "no such column: currency" in request["messages"][-1]["content"]
    assert sorted(project.rglob("*")) == before


def test_two_demos_on_terminals_end_cleanly_on_no_and_on_ctrl_c(start):
    refused, interrupted = start(on_terminal=True), start(on_terminal=True)
    refused.wait_for("Approve?")
    interrupted.wait_for("Approve?")
    assert any("redis" in process for process in refused.processes())

    interrupted.type("y")
    refused.type("maybe")
    refused.wait_for("Approve?", times=2)
    refused.type("no")
    interrupted.wait_for("SIGKILL")
    interrupted.process.send_signal(signal.SIGINT)

    assert (refused.finish(), interrupted.finish()) == (0, 130)
    assert "The shop was not changed" in refused.shown
    assert "approves by itself" not in refused.shown + interrupted.shown


def test_demo_fails_when_a_change_is_made_twice(start, tmp_path):
    skill = shutil.copytree(story.SKILL, tmp_path / "rollback-deploy")
    service = skill / "service.py"
    service.write_text(service.read_text().replace("@effect(idempotent=True)\n", ""))

    demo = start(skill=skill)

    assert demo.finish() == 1
    [failure] = re.findall("Failed: .*", demo.shown)
    assert failure.endswith("nothing was done twice. Found: deploy 2.3.0 on web-1")
