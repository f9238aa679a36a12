"""The shop's admin API, on a free port of loopback."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from stepwell.demo.shop import MigrationConflictError, Shop


class AdminApi(ThreadingTCPServer):
    """With `stalls`, it leaves the first health check after a deploy unanswered.

    That holds the worker at one exact point, in the middle of a step, for the demo to kill it.
    """

    daemon_threads = True

    def __init__(self, shop: Shop, *, stalls: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.shop = shop
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.has_stalled = False
        self._stalls = stalls

    def should_stall(self) -> bool:
        has_deployed = any(change.action == "deploy" for change in self.shop.changes())
        return self._stalls and has_deployed and not self.has_stalled


@contextmanager
def serve(shop: Shop, *, stalls: bool = False) -> Iterator[AdminApi]:
    with AdminApi(shop, stalls=stalls) as api:
        threading.Thread(target=api.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: AdminApi

    def handle(self) -> None:
        with suppress(ConnectionError):  # Its clients get killed.
            super().handle()

    def do_GET(self) -> None:
        if self.server.should_stall():
            self.server.has_stalled = True
            self.rfile.read()  # Until the caller's end of the connection closes.
        else:
            self._answer({"/health": self.server.shop.health})

    def do_POST(self) -> None:
        self._answer({"/snapshots": self.server.shop.take_snapshot})

    def do_PUT(self) -> None:
        self._answer({"/release": self.server.shop.deploy, "/schema": self.server.shop.migrate})

    def log_message(self, format: str, *args: Any) -> None:
        """The demo does the telling."""

    def _answer(self, routes: dict[str, Callable[..., object]]) -> None:
        try:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply = HTTPStatus.OK, routes[self.path](**json.loads(body or b"{}"))
        except MigrationConflictError as conflict:
            message, schema = conflict.args
            status, reply = HTTPStatus.CONFLICT, {"message": message, "schema": schema}
        except KeyError as unknown:
            status, reply = HTTPStatus.NOT_FOUND, {"message": f"There is no {unknown}."}
        except (ValueError, TypeError) as error:
            status, reply = HTTPStatus.BAD_REQUEST, {"message": str(error)}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())
