"""The heaviest requests that a `user` key can make: `python -m bench.overload`.

One user fills a real deployment through the server, then sends each kind of request alone, and
many times at once. Another user meanwhile reads a small thread, again and again. A server that
passes the cap on memory is killed, and a request that passes the cap on time is dropped.
It needs Linux.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from bench.deployment import Deployment
from bench.processes import Processes
from stepwell.client.internal.keys import ApiKeys

MB = 1_000_000
TARGET_MB = 500
NEVER = "0 0 29 2 *"


def text(size):
    return secrets.token_hex(size // 2)


async def send(http, method, path, body=None):
    reply = await http.request(method, path, json=body)
    assert reply.is_success, (path, reply.status_code, reply.text[:300])
    return reply.content and reply.json()


async def new_thread(http, skill, name):
    await send(http, "POST", "/threads", {"thread_id": name, "metadata": {"graph_id": skill}})


async def store_chats(http):
    """A chat of 1 MB with over 1,000 checkpoints, and 100 copies of its end."""
    await new_thread(http, "chat", "chat")
    turns = [{"role": "user", "content": text(1000)} for _ in range(1000)]
    await send(http, "POST", "/threads/chat/state", {"values": {"messages": turns[:334]}})
    for turn in turns[334:668]:
        run = {"assistant_id": "chat", "input": {"messages": [turn]}}
        run = await send(http, "POST", "/threads/chat/runs", run)
    await send(http, "GET", f"/threads/chat/runs/{run['run_id']}/join")
    steps = [{"updates": [{"values": {"messages": turns}, "as_node": "reply"}]}]
    for _ in range(100):
        thread = {"metadata": {"graph_id": "chat", "copy": True}, "supersteps": steps}
        await send(http, "POST", "/threads", thread)


async def store_states(http):
    """Most are about the largest of their kind that the server reads."""
    states = {
        "text": (8, lambda: [text(3_900_000)]),
        "wide": (4, lambda: ["😀" + text(3_900_000)]),
        "dense": (6, lambda: [{}] * 100_000),
        "edited": (3, lambda: [text(3_300_000)]),
        "vast": (16, lambda: [text(3_900_000)]),
    }
    for name, (runs, notes) in states.items():
        await new_thread(http, "notes", name)
        for _ in range(runs):
            run = {"assistant_id": "notes", "input": {"notes": notes()}}
            run = await send(http, "POST", f"/threads/{name}/runs", run)
        await send(http, "GET", f"/threads/{name}/runs/{run['run_id']}/join")


async def store_runs(http):
    """Gives a run of 300 steps that each write 900 KB."""
    await new_thread(http, "notes", "inputs")
    large = {"assistant_id": "notes", "input": {"value": text(3_900_000)}}
    for _ in range(60):
        await send(http, "POST", "/threads/inputs/runs", large | {"after_seconds": 86400})
        await send(http, "POST", "/runs/crons", large | {"schedule": NEVER})
    for _ in range(200):
        await send(http, "POST", "/runs", large | {"input": {"question": text(900_000)}})
    long = {"input": {"value": text(900_000), "steps": 300}, "stream_mode": ["values", "updates"]}
    run = (await send(http, "POST", "/runs", large | long))["run_id"]
    await send(http, "GET", f"/threads/{run}/runs/{run}/join")
    return run


async def store_the_rest(http):
    """Gives an assistant of 1 MB with 200 versions, among 200 such."""
    for number in range(200):
        assistant = {"graph_id": "notes", "context": {"prompt": text(1_000_000)}}
        assistant = (await send(http, "POST", "/assistants", assistant))["assistant_id"]
        memory = {"text": f"Fact {number}", "metadata": {"values": [{}] * 15_000}}
        await send(http, "POST", "/v1/memories", memory)
    for number in range(200):
        await send(http, "PATCH", f"/assistants/{assistant}", {"name": str(number)})
    for number in range(60):
        item = {"namespace": ["n"], "key": str(number), "value": {"v": text(3_900_000)}}
        await send(http, "PUT", "/store/items", item | {"index": False})
    return assistant


def cases(run, assistant):
    everything = {"limit": 1000}
    oldest_first = {"sort_order": "asc"}
    late = {"assistant_id": "notes", "after_seconds": 86400}
    tool = {"name": "notes", "arguments": {"value": [{}] * 250_000}}
    return {
        "history of a 1 MB chat": ("POST", "/threads/chat/history", everything),
        "search over all large threads": ("POST", "/threads/search", everything | oldest_first),
        "state of 31 MB": ("GET", "/threads/text/state", None),
        "state of 16 MB with emoji": ("GET", "/threads/wide/state", None),
        "state of 600,000 objects": ("GET", "/threads/dense/state", None),
        "state of 62 MB": ("GET", "/threads/vast/state", None),
        "update of a 10 MB state": (
            "POST",
            "/threads/edited/state",
            {"values": {"value": 1}, "as_node": "note"},
        ),
        "list of 4 MB runs": ("GET", "/threads/inputs/runs?limit=1000", None),
        "list of 4 MB crons": ("POST", "/runs/crons/search", everything),
        "list of 1 MB assistants": ("POST", "/assistants/search", everything),
        "list of 1 MB versions": ("POST", f"/assistants/{assistant}/versions", everything),
        "list of 1 MB questions": ("GET", "/v1/questions?limit=1000", None),
        "list of 4 MB store items": ("POST", "/store/items/search", everything),
        "list of memories": ("GET", "/v1/memories", None),
        "stream of 300 large steps": ("GET", f"/runs/{run}/stream", None),
        "trace of those steps": ("GET", f"/v1/runs/{run}/trace", None),
        "body of 250,000 objects": ("POST", "/runs", late | {"input": {"value": [{}] * 250_000}}),
        "body of a million objects": ("POST", "/runs", late | {"input": {"value": [{}] * MB}}),
        "body of a million wrong items": ("POST", "/runs", late | {"input": {"tags": [0] * MB}}),
        "body of a million wrong options": ("POST", "/runs", late | {"stream_mode": [0] * MB}),
        "MCP call with 250,000 objects": (
            "POST",
            "/mcp",
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool},
        ),
        "batch on a 1 MB assistant": (
            "POST",
            "/runs/batch",
            [late | {"assistant_id": assistant}] * 1000,
        ),
    }


class Server:
    """It is killed if it passes the cap, which ends the benchmark."""

    def __init__(self, deployment, cap):
        self.url, self._cap = deployment.start_server(), cap
        self._process = psutil.Process(deployment.server.pid)
        self._folder = Path(f"/proc/{self._process.pid}")

    @property
    def peak(self):
        status = (self._folder / "status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / MB

    async def enforce_cap(self):
        while self.peak < self._cap:
            await asyncio.sleep(0.02)
        self._process.kill()
        raise SystemExit(f"The server passed the cap of {self._cap} MB.")

    async def until_idle(self):
        while await asyncio.to_thread(self._process.cpu_percent, 1) > 5:
            pass

    def forget_peak(self):
        (self._folder / "clear_refs").write_text("5")


def client(url, key):
    headers = {"x-api-key": key, "content-type": "application/json", "accept": "application/json"}
    limits = httpx.Limits(max_connections=None)
    return httpx.AsyncClient(base_url=url, headers=headers, timeout=None, limits=limits)


async def outcome(http, request, seconds, *, reads):
    method, path, body = request
    try:
        async with asyncio.timeout(seconds), http.stream(method, path, content=body) as reply:
            if not reads:
                await asyncio.Future()
            async for _ in reply.aiter_raw():
                pass
            return str(reply.status_code)
    except TimeoutError:
        return "dropped"
    except httpx.TransportError:
        return "cut off"


async def bystander(http, waits):
    while True:
        began = time.monotonic()
        waits.append(0)
        try:
            await send(http, "GET", "/threads/small/state")
        finally:
            waits[-1] = time.monotonic() - began
        await asyncio.sleep(0.05)


async def measure(server, keys, requests, seconds, *, reads):
    """The peak in MB, the other user's longest wait, and how the requests ended."""
    waits = []
    server.forget_peak()
    async with client(server.url, keys[0]) as heavy, client(server.url, keys[1]) as other:
        reading = asyncio.create_task(bystander(other, waits))
        ends = await asyncio.gather(*(outcome(heavy, it, seconds, reads=reads) for it in requests))
        reading.cancel()
        with suppress(asyncio.CancelledError):
            await reading
    await server.until_idle()  # What was dropped counts for this row, and not for the next.
    return server.peak, max(waits), ", ".join(f"{end} ({n})" for end, n in Counter(ends).items())


async def main(options):
    cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    with Processes() as processes:
        deployment = Deployment(processes, "chat", "notes", requests_per_minute=0)
        deployment.variables["XDG_CACHE_HOME"] = cache
        async with deployment.connect() as app:
            await deployment.start_workers(app, 1)
            create = ApiKeys(app._backend).create
            keys = [(await create("default", "user", user=it))[1] for it in ("heavy", "other")]
        server = Server(deployment, options.cap_mb)
        capping = asyncio.create_task(server.enforce_cap())
        async with client(server.url, keys[0]) as http, client(server.url, keys[1]) as other:
            await new_thread(other, "notes", "small")
            small = {"assistant_id": "notes", "input": {"value": 1}}
            await send(other, "POST", "/threads/small/runs/wait", small)
            await store_chats(http)
            await store_states(http)
            named = cases(await store_runs(http), await store_the_rest(http))
        requests = {
            name: (method, path, body and json.dumps(body, separators=(",", ":")))
            for name, (method, path, body) in named.items()
            if options.only in name
        }
        rows = {name: [request] for name, request in requests.items()}
        rows |= {f"{name}, many": it * options.at_once for name, it in list(rows.items())}
        rows["all of them at once, five times"] = list(requests.values()) * 5
        rows["the same, never read"] = list(requests.values()) * 5
        peaks = [server.peak]
        print(f"{'storing all this':42} {server.peak:5.0f} MB", flush=True)
        for name, some in rows.items():
            reads = "never" not in name
            peak, wait, ends = await measure(server, keys, some, options.seconds, reads=reads)
            print(f"{name:42} {peak:5.0f} MB   others wait {wait:5.2f} s   {ends}", flush=True)
            peaks.append(peak if wait < options.seconds / 2 else float("inf"))
        capping.cancel()
    return max(peaks) < TARGET_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=20, help="The cap on a request's time.")
    parser.add_argument("--cap-mb", type=int, default=1500, help="The cap on the server's memory.")
    parser.add_argument("--only", default="", help="Only the requests with this in their name.")
    if not asyncio.run(main(parser.parse_args())):
        raise SystemExit(f"The server passed {TARGET_MB} MB, or did not answer the other user.")
