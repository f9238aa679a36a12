"""Reading a Redis URL, in its three forms: one server, a Cluster, and a primary behind Sentinel."""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from redis.asyncio import Connection, ConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from stepwell.core.errors import InvalidInputError

Server = tuple[str, int]

_SENTINEL_PORT, _REDIS_PORT = 26379, 6379


@dataclass(frozen=True)
class Address:
    kind: str
    """`single`, `cluster` or `sentinel`."""
    seeds: list[Server]
    """Whom to ask where the data is."""
    service: str
    """The name under which the sentinels know the primary."""
    sentinel_password: str | None
    options: dict[str, Any]
    """For redis-py's connections."""

    @classmethod
    def of(cls, url: str) -> Self:
        try:
            address = cls._parse(url)
            address.connection(address.seeds[0])  # It refuses an option that it does not know.
        except (ValueError, TypeError, RedisError) as error:
            raise InvalidInputError(
                f"STEPWELL_REDIS_URL is not a Redis URL: {error}.",
                "Write it as redis://host:6379/0.",
            ) from None
        return address

    @classmethod
    def _parse(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        plain, _, kind = scheme.partition("+")
        if not kind:
            options = _options(url)
            server = options.get("host", ""), options.get("port", _REDIS_PORT)
            return cls("single", [server], "", None, options)
        if kind not in ("cluster", "sentinel"):
            raise ValueError("only +cluster or +sentinel may follow the scheme")
        parts = urlsplit(f"//{rest.replace('[', '%5B').replace(']', '%5D')}")
        credentials, at, hosts = parts.netloc.rpartition("@")
        port = _SENTINEL_PORT if kind == "sentinel" else _REDIS_PORT
        seeds = [_server(host, port) for host in hosts.split(",")]
        service, _, number = parts.path.strip("/").partition("/")
        if kind == "sentinel" and not service:
            raise ValueError("the sentinels should be followed by /name, the primary's")
        if kind == "cluster" and parts.path.strip("/") not in ("", "0"):
            raise ValueError("a Cluster has no database but 0")
        options = _options(f"{plain}://{credentials}{at}host/{number}?{parts.query}")
        return cls(kind, seeds, service, options.pop("sentinel_password", None), options)

    def connection(self, server: Server, **overrides: Any) -> Connection:
        """It connects when it is first used."""
        made: Connection = self._pool(server, overrides).make_connection()  # type: ignore[no-untyped-call]
        return made

    def client(self, server: Server) -> Redis:
        return Redis.from_pool(self._pool(server, {}))

    def _pool(self, server: Server, overrides: dict[str, Any]) -> ConnectionPool:
        if "path" not in self.options:
            overrides = overrides | {"host": server[0], "port": server[1]}
        return ConnectionPool(**self.options | overrides)


def without_credentials(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"


def _server(host: str, default_port: int) -> Server:
    parts = urlsplit(f"//{host.replace('%5B', '[').replace('%5D', ']')}")
    if not parts.hostname:
        raise ValueError("a host is missing")
    return parts.hostname, parts.port or default_port


def _options(url: str) -> dict[str, Any]:
    return {"socket_connect_timeout": 2, **parse_url(url)} | {
        "protocol": 2,
        "decode_responses": False,
        # redis-py's own goes through `wait_for`, which in Python 3.11 loses cancellations.
        "socket_timeout": None,
        "retry": Retry(NoBackoff(), 0),
    }
