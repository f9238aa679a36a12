"""The sample service: three instances of a shop, their SQLite database and their admin API."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple


class Migration(NamedTuple):
    up: str
    down: str


class Release(NamedTuple):
    schema: int
    query: str
    """What an instance runs to start, and to answer a health check."""


MIGRATIONS = (
    Migration(
        "CREATE TABLE orders (item TEXT, total REAL); "
        "INSERT INTO orders VALUES ('kettle', 24.5), ('teapot', 18.25)",
        "DROP TABLE orders",
    ),
    Migration(
        "ALTER TABLE orders RENAME total TO cents; UPDATE orders SET cents = cents * 100",
        "UPDATE orders SET cents = cents / 100; ALTER TABLE orders RENAME cents TO total",
    ),
)
RELEASES = {
    "2.3.0": Release(1, "SELECT item, total FROM orders"),
    "2.3.1": Release(1, "SELECT item, total FROM orders ORDER BY item"),
    "2.4.0": Release(2, "SELECT item, cents, currency FROM orders"),  # No migration adds currency.
}
BAD_RELEASE = "2.4.0"
INSTANCES = ("web-1", "web-2", "web-3")


class Change(NamedTuple):
    action: str
    detail: str


class MigrationConflictError(Exception):
    """A release does not fit the schema. Its arguments are the message and the needed schema."""


class Shop:
    """The shop, which starts out on the bad release.

    It records each change that it is asked for, and filters out no repeats. So if its record has
    none, none was sent.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._releases = dict.fromkeys(INSTANCES, BAD_RELEASE)
        with self._database() as database:
            database.execute("CREATE TABLE changes (action TEXT, detail TEXT)")
            _migrate(database, RELEASES[BAD_RELEASE].schema)

    def health(self) -> dict[str, dict[str, Any]]:
        return {
            instance: {"release": release, "error": self._error_of(release)}
            for instance, release in self._releases.items()
        }

    def changes(self) -> list[Change]:
        with self._database() as database:
            return list(map(Change._make, database.execute("SELECT * FROM changes ORDER BY rowid")))

    def take_snapshot(self) -> str:
        name = f"snapshot-{len(list(self._folder.glob('snapshot-*'))) + 1}.db"
        with self._database() as database:
            database.execute("VACUUM INTO ?", [str(self._folder / name)])
        self._record("snapshot", "orders")
        return name

    def deploy(self, release: str, instances: list[str]) -> None:
        needed = RELEASES[release].schema
        with self._database() as database:
            found = _schema(database)
        if found != needed and (error := self._error_of(release)):
            self._record("refusal", release)
            message = f"Migration conflict: {release} on schema {found}: {error}."
            raise MigrationConflictError(message, needed)
        for instance in instances:
            self._releases[instance] = release
            self._record("deploy", f"{release} on {instance}")

    def migrate(self, schema: int) -> None:
        with self._database() as database:
            _migrate(database, schema)
        self._record("migration", f"to schema {schema}")

    def _error_of(self, release: str) -> str | None:
        try:
            with self._database() as database:
                database.execute(RELEASES[release].query)
        except sqlite3.OperationalError as error:
            return str(error)
        return None

    def _record(self, action: str, detail: str) -> None:
        with self._database() as database:
            database.execute("INSERT INTO changes VALUES (?, ?)", (action, detail))

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._folder / "shop.db", isolation_level=None)) as database:
            yield database


def _schema(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _migrate(database: sqlite3.Connection, wanted: int) -> None:
    found = _schema(database)
    ups = [migration.up for migration in MIGRATIONS[found:wanted]]
    downs = [migration.down for migration in reversed(MIGRATIONS[wanted:found])]
    statements = ["BEGIN", *ups, *downs, f"PRAGMA user_version = {wanted:d}", "COMMIT"]
    database.executescript(";".join(statements))


class AdminApi(ThreadingTCPServer):
    """The admin API, on loopback. With `stalls`, it never answers a deploy's first health check.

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
