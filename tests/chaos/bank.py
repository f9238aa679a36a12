"""An HTTP server on loopback that loses its replies, before or after it has acted."""

import asyncio
import os
import socket
import struct
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.chaos.acts import new_receipt

LOSSES = ("reset", "502", "504")
_URL_FILE = "bank.url"


def url():
    return Path(os.environ["PROBE_FOLDER"], _URL_FILE).read_text()


def mishaps(loss):
    """By transfer, what befalls its first requests. A 503 is a refusal, for the retry policy."""
    return {"deposit": [f"{loss} after acting"], "balance": ["503", f"{loss} before acting"]}


@asynccontextmanager
async def serving(folder, ledger):
    async with await asyncio.start_server(partial(_serve, ledger), "127.0.0.1") as server:
        (folder / _URL_FILE).write_text(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
        yield


async def _serve(ledger, reader, writer):
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        target = (await reader.readuntil(b"\r\n\r\n")).decode().split()[1]
        status, body = _handle(ledger, **parse_qs(urlsplit(target).query))
        if status == "reset":
            no_linger = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.get_extra_info("socket").setsockopt(*no_linger)
        else:
            writer.write(
                f"HTTP/1.1 {status} \r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )


def _handle(ledger, name, call, mishap):
    (name,), (call,) = name, call
    # Once its caller has given up, the ledger is taken as final.
    if not any(line.value == call for line in ledger.calls_in_flight()):
        return "reset", ""
    fate, *_ = [*mishap[len(ledger.lines("requested", name)) :], "200 after acting"]
    ledger.note("requested", name, fate)
    status, _, when = fate.partition(" ")
    if when == "after acting":
        ledger.note("acted", name, new_receipt())
    return status, ledger.lines("acted", name)[-1].value if status == "200" else ""
