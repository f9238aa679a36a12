import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stepwell.config.settings import Settings
from stepwell.sandbox.command import run


class Shell:
    """Runs commands with one workspace and one skill."""

    def __init__(self, folder):
        self.workspace, self.skill = folder / "threads/own", folder / "skill"
        self.workspace.mkdir(parents=True)
        (self.skill / "scripts").mkdir(parents=True)
        (self.skill / "SKILL.md").write_text("as published")
        self.settings = {}

    async def __call__(self, *command, seconds=60, network=(), stdin=b"", **settings):
        """One argument is a line for bash."""
        return await run(
            command if len(command) > 1 else ["bash", "-c", *command],
            workspace=self.workspace,
            skill=self.skill,
            settings=Settings(**self.settings | settings),
            seconds=seconds,
            network=network,
            stdin=stdin,
        )

    async def python(self, source, **options):
        return await self("python", "-c", source, **options)

    @property
    def files(self):
        return sorted(str(path.relative_to(self.workspace)) for path in self.workspace.rglob("*"))


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(params=["bubblewrap", "none"])
def is_isolated(request, shell):
    """Runs a test twice: with the sandbox, and with none."""
    shell.settings["sandbox"] = request.param
    return request.param != "none"


@pytest.fixture
def serve():
    """Starts a server on loopback, which echoes a POST and keeps the requests that it saw."""
    servers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self, body=b"served"):
            self.server.requests.append((self.path, self.headers))
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET(self.rfile.read(int(self.headers["Content-Length"])))

        def log_message(self, *_):
            pass

    def start(tls=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
