"""An HTTP server on loopback that receives webhooks."""

import base64
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from standardwebhooks import Webhook

from tests.support.deployment import until

SECRET = "whsec_" + base64.b64encode(b"the secret of these tests alone.").decode()


class Received(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    def verified(self, secret=SECRET) -> dict[str, Any]:
        Webhook(secret).verify(self.body, self.headers)
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`replies[path]` holds statuses, or functions that write a reply. After those, 200."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.received, self.replies = [], defaultdict(list)
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def at(self, path):
        return [each for each in self.received if each.path.partition("?")[0] == path]

    async def gets(self, path, count=1):
        await until(lambda: len(self.at(path)) >= count, f"{count} webhooks at {path}")
        return self.at(path)

    def hang(self, _handler):
        self.closing.wait()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        replies = self.server.replies[self.path.partition("?")[0]]
        reply = replies.pop(0) if replies else 200
        self.server.received.append(Received(self.path, headers, body))
        if callable(reply):
            reply(self)
            return
        self.send_response(reply)
        self.send_header("location", "/elsewhere")
        self.send_header("content-length", "0")
        self.end_headers()

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


class Hook:
    """A test's own path on the receiver."""

    def __init__(self, receiver, path):
        self._receiver, self._path = receiver, path
        self.url, self.replies = receiver.url + path, receiver.replies[path]

    @property
    def received(self):
        return self._receiver.at(self._path)

    async def gets(self, count=1):
        return await self._receiver.gets(self._path, count)


async def _pending(stack):
    return [
        key for key in await stack.keys() if key.endswith(("notices", "attempts", "notices:due"))
    ]


async def outcomes(stack, run):
    """The run's webhook events, once nothing is left to send."""

    async def is_settled():
        return not await _pending(stack)

    await until(is_settled, "the webhooks to be settled")
    return [event.data for event in await stack.events(run, "webhook")]
