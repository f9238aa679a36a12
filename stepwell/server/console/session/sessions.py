"""Who is signed in. Redis holds a digest of each session's id, so any replica can tell."""

import json
import secrets

from stepwell.db.keys import Keyspace
from stepwell.runtime.backend import Backend
from stepwell.server.auth.keys import digest_of

SECONDS = 12 * 3600

_FORMAT = 1


def new_id() -> str:
    return secrets.token_urlsafe(32)


class Sessions:
    def __init__(self, backend: Backend) -> None:
        self._execute = backend.database.execute
        self._keys = Keyspace.of_deployment(backend.settings.prefix)

    async def begin(self, key_digest: str) -> str:
        session = new_id()
        stored = json.dumps({"format": _FORMAT, "key": key_digest})
        await self._execute("SET", self._key(session), stored, "EX", SECONDS)
        return session

    async def key_digest(self, session: str) -> str | None:
        """A session in a format that is not ours counts as none, and costs one sign-in."""
        stored = json.loads(await self._execute("GET", self._key(session)) or "{}")
        return stored["key"] if stored.get("format") == _FORMAT else None

    async def end(self, session: str) -> None:
        await self._execute("DEL", self._key(session))

    def _key(self, session: str) -> str:
        return self._keys.key("console_session", digest_of(session))
