import asyncio
import math
import os
import socket
import subprocess
import sys
import uuid

import httpx
import pytest
from qdrant_client import AsyncQdrantClient

from stepwell import ConflictError, GrantError, InvalidInputError, UnavailableError
from stepwell.config.settings import Settings
from stepwell.graphs.step.store import UserStore
from stepwell.memory.facts.client import MemoryClient
from stepwell.memory.index.backends.edge import EdgeBackend
from stepwell.memory.index.backends.server import ServerBackend
from stepwell.memory.index.index import Index
from stepwell.memory.serve import serve_on_port
from stepwell.memory.wire import RELEASE
from tests.support.memory_service import MemoryService, connected, served
from tests.support.programs import free_port


async def test_embeddings_come_back_in_order_on_any_event_loop(memory_url):
    async with connected(memory_url) as connection:
        texts = ["a long sentence about dogs", "cat", "cat"]
        vectors = await asyncio.to_thread(asyncio.run, connection.embed(texts))
        assert len(vectors[0]) == 384
        assert vectors[0] != vectors[1] == vectors[2]
        assert await connection.embed([]) == []
        assert await connection.embedder() == (await connection.health())["embedder"]


async def test_recall_is_answered_while_bulk_embedding_goes_on(memory_url):
    async with connected(memory_url) as connection:
        memory = MemoryClient(connection, uuid.uuid4().hex)
        await memory.remember("Likes tea", user="u")
        bulk = asyncio.create_task(connection.embed([f"{n} word " * 60 for n in range(128)]))
        for _ in range(5):
            assert await memory.recall("tea", user="u")
        assert not bulk.done()
        await bulk


async def test_sigkill_loses_no_acknowledged_write_and_clients_ride_it_out(tmp_path):
    acknowledged, items, stop = [], set(), asyncio.Event()

    async def write(memory, user):
        n = 0
        while not stop.is_set():
            n += 1
            acknowledged.append(await memory.remember(f"Is {n}", user=user, key="age"))
            turns = [{"speaker": user, "text": f"Said {n}.{i}"} for i in range(3)]
            acknowledged.extend(await memory.remember_turns(turns, user=user, conversation="c"))
            await memory.forget((await memory.remember(f"Slip {n}", user=user)).id)
            await store.aput((user,), str(n), {"n": n})
            items.add((user, n))

    async def more_writes():
        goal = len(acknowledged) + 40
        while len(acknowledged) < goal:
            assert not writers.done(), writers.result()
            await asyncio.sleep(0.003)

    with MemoryService(tmp_path) as service:
        async with connected(service.url, patience=120) as connection:
            memory = MemoryClient(connection, "t")
            store = UserStore(connection, "t", "u")
            writers = asyncio.gather(*(write(memory, user) for user in "abc"))
            for _ in range(2):
                await more_writes()
                service.kill()
                await asyncio.to_thread(service.start)
            await more_writes()
            stop.set()
            await writers
            stored = [it for user in "abc" for it in await memory.history(user=user)]
            assert sorted(it.id for it in stored) == sorted(it.id for it in acknowledged)
            found = await store.asearch((), limit=9999)
            assert {(*it.namespace, it.value["n"]) for it in found} == items
            assert len(await memory.list(user="a", kind="fact")) == 1
            current = await memory.list(user="a")
            assert len(await memory.recall("said", user="a", k=1000)) == len(current)


async def test_the_embedded_service_starts_on_first_need(tmp_path):
    home = tmp_path / "home"
    async with connected(None, home=home, idle_seconds=0.2) as connection:
        assert not home.exists()
        memory = MemoryClient(connection, "t")
        await asyncio.gather(*(memory.remember(f"Fact {n}", user="u") for n in range(3)))
        assert len(await memory.list(user="u")) == 3
        with pytest.raises(ConflictError, match="Another memory service"):
            EdgeBackend(home / "memory")


async def test_a_service_that_is_down_is_named_without_its_password():
    port = free_port()
    async with connected(f"http://me:secret@127.0.0.1:{port}", patience=0.1) as connection:
        with pytest.raises(
            UnavailableError, match=f"//127.0.0.1:{port} cannot be reached"
        ) as error:
            await connection.health()
    assert "secret" not in str(error.value)


async def test_without_its_qdrant_the_service_is_live_but_not_ready(embedder):
    client = AsyncQdrantClient(f"http://127.0.0.1:{free_port()}", check_compatibility=False)
    async with served(Index(ServerBackend(client, "p"), embedder)) as url:
        async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
            assert (await http.get("/livez")).status_code == 200
            unready = await http.get("/readyz")
            assert (unready.status_code, unready.headers["retry-after"]) == (503, "1")
        async with connected(url, patience=0.1) as connection:
            with pytest.raises(UnavailableError, match="STEPWELL_QDRANT_URL"):
                await MemoryClient(connection, "t").remember("Likes tea", user="u")
    await client.close()


async def test_a_token_is_demanded_everywhere_but_at_the_probes(index):
    async with served(index, memory_token="s3cret\n") as url:
        for wrong in (None, "guess", "s3crét"):
            async with connected(url, memory_token=wrong) as connection:
                with pytest.raises(GrantError, match="STEPWELL_MEMORY_TOKEN"):
                    await connection.erase("t", "u")
                assert await connection.request("/readyz") == "ready"
        async with connected(url, memory_token="s3cret") as connection:
            assert (await connection.health())["stale"] == []


async def test_a_client_of_another_release_is_refused_and_a_worker_waits(memory_url, monkeypatch):
    monkeypatch.setattr("stepwell.memory.connection.RELEASE", "0.0.1")
    async with connected(memory_url) as connection:
        with pytest.raises(UnavailableError, match=rf"runs Stepwell {RELEASE}.*client 0\.0\.1"):
            await connection.health()
    async with connected(memory_url, patience=math.inf) as connection:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(connection.health(), 0.2)


@pytest.mark.parametrize("token", [None, " "])
def test_off_loopback_the_service_does_not_start_without_a_token(token, monkeypatch):
    monkeypatch.setattr("stepwell.memory.serve._serve", lambda *_, **__: pytest.fail("it started"))
    with pytest.raises(InvalidInputError, match="Set STEPWELL_MEMORY_TOKEN"):
        serve_on_port(Settings(memory_token=token), "0.0.0.0", 7700)


def test_a_port_in_use_is_named(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UnavailableError, match=f"127.0.0.1:{port}.*--port"):
            serve_on_port(Settings(), "127.0.0.1", port)


def test_without_a_token_web_pages_are_refused(memory_url):
    with httpx.Client(base_url=memory_url, trust_env=False) as http:
        for headers, status in [
            ({"host": "localhost:1"}, 200),
            ({"host": "[::1]:1"}, 200),
            ({"host": "rebound.example"}, 403),
            ({"host": "["}, 403),
            ({"origin": "https://page.example"}, 403),
        ]:
            assert http.get("/v1/health", headers=headers).status_code == status, headers


def test_malformed_and_oversized_bodies_get_one_of_our_errors(memory_url):
    json_type = {"content-type": "application/json"}
    with httpx.Client(base_url=memory_url, headers=json_type, trust_env=False) as http:
        for content, status in [
            (b"{", 400),
            (b"\xff", 400),
            (b'{"texts": 1}', 400),
            (b'{"texts": ["\\ud800"]}', 400),
            (b" " * (32 * 2**20 + 1), 413),
            (iter([b"{}"]), 411),
        ]:
            response = http.post("/v1/embed", content=content)
            assert (response.status_code, response.json()["error"]) == (status, "InvalidInputError")


def test_clients_load_nothing_heavy_and_the_index_turns_telemetry_off():
    program = """
import os, sys
import stepwell.cli.memory, stepwell.memory.facts.client
heavy = {"fastapi", "fastembed", "langchain_core", "numpy", "qdrant_client", "qdrant_edge"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
import stepwell.memory.index.embedder, huggingface_hub.constants as hub
assert hub.HF_HUB_DISABLE_TELEMETRY and "onnxruntime" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
