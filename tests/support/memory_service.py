"""A real memory service on loopback, which a test can kill and start again."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.support.programs import free_port, wait_until

_SERVE = """
import sys
from stepwell.core.settings import load_settings
from stepwell.memory.serve import serve_on_port
serve_on_port(load_settings(), "127.0.0.1", int(sys.argv[1]))
"""


class MemoryService:
    """`environment` is added to the process's own, as in `STEPWELL_EMBEDDER="..."`."""

    def __init__(self, home, **environment):
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.environment = {"STEPWELL_HOME": str(home), **environment}

    def start(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("STEPWELL_")}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, str(self._port)], env=inherited | self.environment
        )
        with httpx.Client(trust_env=False) as http:
            wait_until(lambda: self._answers(http), "the memory service to start", seconds=180)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self, http):
        assert self.process.poll() is None, "the memory service exited"
        try:
            return http.get(f"{self.url}/livez").is_success
        except httpx.TransportError:
            return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@pytest.fixture(scope="session")
def memory_url(tmp_path_factory):
    """One service for all tests, which keep apart by tenant."""
    with MemoryService(tmp_path_factory.mktemp("memory")) as service:
        yield service.url


@pytest.fixture(scope="session")
def embedder():
    """The default embedder, in this process."""
    from stepwell.config.memory import DEFAULT_EMBEDDER
    from stepwell.memory.index.embedder import Embedder
    from stepwell.memory.index.models import load_model

    return Embedder(load_model(DEFAULT_EMBEDDER))


@pytest.fixture(params=["edge", "client"])
async def backend(request, tmp_path):
    """Each back end in turn. qdrant-client runs in local mode without STEPWELL_TEST_QDRANT_URL."""
    if request.param == "edge":
        from stepwell.memory.index.edge import EdgeBackend

        backend = EdgeBackend(tmp_path / "index")
        yield backend
    else:
        from qdrant_client import AsyncQdrantClient

        from stepwell.memory.index.server import ServerBackend

        client = AsyncQdrantClient(os.environ.get("STEPWELL_TEST_QDRANT_URL", ":memory:"))
        prefix = f"test-{os.urandom(4).hex()}"
        backend = ServerBackend(client, prefix)
        yield backend
        for name in await backend.names():
            await client.delete_collection(f"{prefix}.{name}")
    await backend.aclose()


@pytest.fixture
def index(backend, embedder):
    """An index in this process, on each back end in turn."""
    from stepwell.memory.index.index import Index

    return Index(backend, embedder)
