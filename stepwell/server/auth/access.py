"""From a request's headers to a caller, or to a refusal."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import SlidingWindowCounterRateLimiter
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from stepwell.client.internal.keys import digest_of
from stepwell.client.internal.server_app import ServerApp
from stepwell.client.internal.values import ApiKey
from stepwell.core.arguments import checked_groups, checked_name
from stepwell.core.errors import GrantError, InvalidInputError
from stepwell.memory.guard import hostname, is_loopback
from stepwell.server.auth.caller import Caller
from stepwell.server.auth.local_peers import LocalPeers

USER_HEADER = "x-stepwell-user"
GROUPS_HEADER = "x-stepwell-groups"
LOCAL_USER = "local"
OPEN_REQUESTS = 200
"""Of one user, on one server, for the keys that users hold themselves."""

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class Access:
    """Admits callers, and keeps count of their requests."""

    def __init__(self, app: ServerApp, *, is_on_loopback: bool) -> None:
        self.keys, self.sessions = app.keys, app.sessions
        self._app, self._settings = app, app.settings
        self._is_on_loopback = is_on_loopback
        self._limiter = SlidingWindowCounterRateLimiter(MemoryStorage())
        self._open: Counter[tuple[str, str | None]] = Counter()
        self._peers = LocalPeers()

    async def admit(self, scope: Scope) -> Caller:
        headers = Headers(scope=scope)
        secret = _secret_in(headers)
        key = await self.keys.find(digest_of(secret)) if secret else None
        user, groups = _named_user(headers), _named_groups(headers)
        if key is not None:
            return self.holder_of(key, user, groups)
        # The SDK sends LANGSMITH_API_KEY if that is set, so without keys any secret is ignored.
        if await self.needs_no_key():
            return await self.local_caller(scope, user, groups)
        cause = "The API key is unknown or revoked" if secret else "This server needs an API key"
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            f"{cause}. Send one from `stepwell keys create` in the x-api-key header.",
            {"www-authenticate": "Bearer"},
        )

    async def needs_no_key(self) -> bool:
        # The address counts too: an emptied Redis must not open a public server.
        return self._is_on_loopback and not await self.keys.exist()

    def holder_of(self, key: ApiKey, user: str | None, groups: list[str] | None) -> Caller:
        """The caller whom a key stands for, with one request counted against its limit."""
        self._count_request(key)
        if key.role == "user":
            if user not in (None, key.user) or not set(groups or ()) <= set(key.groups):
                raise GrantError(
                    "This key stands for one user and their groups, and cannot name others.",
                    f"Leave out {USER_HEADER} and {GROUPS_HEADER}, or use a service key.",
                )
            user, groups = key.user, key.groups if groups is None else groups
        is_admin = key.role == "admin" and user is None
        app = self._app.for_tenant(key.tenant, key.digest)
        return Caller(app, key, user, tuple(groups or ()), is_admin)

    @contextmanager
    def open_request(self, caller: Caller, weight: int = 1) -> Iterator[None]:
        """Each takes some memory however small it is, and a stream stays open for days."""
        user = (caller.app.tenant, caller.user)
        is_limited = caller.key is not None and caller.key.role == "user"
        if is_limited and self._open[user] + weight > OPEN_REQUESTS:
            raise HTTPException(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"This user has {OPEN_REQUESTS} requests open. Close some, or use a service key.",
                {"retry-after": "1"},
            )
        self._open[user] += weight
        try:
            yield
        finally:
            self._open[user] -= weight
            if not self._open[user]:
                del self._open[user]

    async def local_caller(
        self, scope: Scope, user: str | None, groups: list[str] | None
    ) -> Caller:
        """A web page can reach loopback, but cannot hide its origin or the name that it used."""
        if not await self._peers.is_own(scope):
            raise GrantError(
                "Without API keys the server answers only the account that runs it.",
                "Create a key with `stepwell keys create`.",
            )
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not is_loopback(hostname(host)) or any(name in headers for name in _PROXY_HEADERS):
            raise GrantError(
                "Without API keys the server answers only requests to localhost that came through "
                "no proxy.",
                "Create a key with `stepwell keys create`.",
            )
        if origin is not None and origin not in (f"http://{host}", *self._settings.cors_origins):
            raise GrantError(
                "The server answers no page from this origin.", "Add it to STEPWELL_CORS_ORIGINS."
            )
        return Caller(self._app, None, user or LOCAL_USER, tuple(groups or ()), user is None)

    def _count_request(self, key: ApiKey) -> None:
        most = self._settings.requests_per_minute
        if most and not self._limiter.hit(limit := RateLimitItemPerMinute(most), key.id):
            wait = self._limiter.get_window_stats(limit, key.id).reset_time - time.time()
            raise HTTPException(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"This key has made over {most:,} requests in a minute. Wait as Retry-After says, "
                "or raise STEPWELL_REQUESTS_PER_MINUTE.",
                {"retry-after": str(max(1, math.ceil(wait)))},
            )


def _secret_in(headers: Headers) -> str:
    """MCP clients and Prometheus can send only a bearer token."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return headers.get("x-api-key") or (token if scheme.lower() == "bearer" else "")


def _named_user(headers: Headers) -> str | None:
    # A proxy that appends its own must not leave the choice to whoever wrote the first.
    match headers.getlist(USER_HEADER):
        case []:
            return None
        case [user]:
            return checked_name(_decoded(user, USER_HEADER), f"header {USER_HEADER}")
    raise InvalidInputError(f"The header {USER_HEADER} was sent more than once.", "Send one.")


def _named_groups(headers: Headers) -> list[str] | None:
    if GROUPS_HEADER not in headers:
        return None
    names = (name.strip() for name in ",".join(headers.getlist(GROUPS_HEADER)).split(","))
    return checked_groups([_decoded(name, GROUPS_HEADER) for name in names if name])


def _decoded(value: str, header: str) -> str:
    try:
        return unquote_to_bytes(value.encode("latin-1")).decode()
    except UnicodeError:
        raise InvalidInputError(
            f"The header {header} is not UTF-8.", "Percent-encode the name's UTF-8 bytes."
        ) from None
