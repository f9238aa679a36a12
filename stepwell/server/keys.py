"""API keys. Only a digest of each is stored, so a copy of Redis opens no door."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, get_args

from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.keys import Keyspace
from stepwell.runtime.arguments import checked_choice, checked_groups, checked_name, optional_name
from stepwell.runtime.backend import Backend
from stepwell.runtime.records import Record

Role = Literal["admin", "service", "user"]

_FORMAT = 1
_ID_CHARACTERS = 12


class ApiKey(Record):
    id: str
    """The start of its digest, which is no secret."""
    name: str | None
    tenant: str
    role: Role
    user: str | None
    groups: list[str]
    created_at: datetime
    revoked_at: datetime | None = None


class _Stored(Record):
    format: int
    key: ApiKey


class ApiKeys:
    """A revoked key stays on record, so that revoking the last one does not open the server."""

    def __init__(self, backend: Backend) -> None:
        self._execute = backend.database.execute
        self._table = Keyspace.of_deployment(backend.settings.prefix).key("api_keys")

    @property
    def revocations(self) -> str:
        """The channel that carries the id of each key as it is revoked."""
        return self._table

    async def create(
        self,
        tenant: str,
        role: str,
        *,
        user: str | None = None,
        groups: Iterable[str] | None = None,
        name: str | None = None,
    ) -> tuple[ApiKey, str]:
        """The record, and the secret, which cannot be had again."""
        checked_choice(role, get_args(Role), "The role")
        if role == "user" and user is None:
            raise InvalidInputError("A key with the role 'user' stands for one. Pass --user.")
        if role != "user" and (user is not None or groups):
            raise InvalidInputError(
                f"A key with the role {role!r} names the user and groups in each request. "
                "Leave out --user and --group, or give it the role 'user'."
            )
        secret = f"swk_{secrets.token_urlsafe(32)}"
        digest = digest_of(secret)
        key = ApiKey(
            id=digest[:_ID_CHARACTERS],
            name=optional_name(name, "key's name"),
            tenant=checked_name(tenant, "tenant"),
            role=role,
            user=optional_name(user, "user"),
            groups=checked_groups(groups),
            created_at=datetime.now(UTC),
        )
        await self._write(digest, key)
        return key, secret

    async def exist(self) -> bool:
        return bool(await self._execute("EXISTS", self._table))

    async def find(self, digest: str) -> ApiKey | None:
        """The key with this digest, unless it is revoked."""
        stored = await self._execute("HGET", self._table, digest)
        key = _read(stored) if stored else None
        return None if key is None or key.revoked_at else key

    async def list(self) -> list[ApiKey]:
        return sorted((await self._by_digest()).values(), key=lambda key: key.created_at)

    async def revoke(self, key_id: str) -> ApiKey:
        """By its id, or by its secret, which is what someone who finds a leaked key has."""
        for digest, key in (await self._by_digest()).items():
            if key_id == key.id or digest_of(key_id) == digest:
                return await self._revoke(digest, key)
        raise NotFoundError("There is no such key. `stepwell keys list` shows their ids.")

    async def _revoke(self, digest: str, key: ApiKey) -> ApiKey:
        revoked = key.model_copy(update={"revoked_at": key.revoked_at or datetime.now(UTC)})
        await self._write(digest, revoked)
        await self._execute("PUBLISH", self.revocations, key.id)
        return revoked

    async def _by_digest(self) -> dict[str, ApiKey]:
        table = await self._execute("HGETALL", self._table)
        return {digest.decode(): _read(stored) for digest, stored in table.items()}

    async def _write(self, digest: str, key: ApiKey) -> None:
        stored = _Stored(format=_FORMAT, key=key).model_dump_json()
        await self._execute("HSET", self._table, digest, stored)


def digest_of(secret: str) -> str:
    """A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def _read(stored: bytes) -> ApiKey:
    if not stored.startswith(b'{"format":%d,' % _FORMAT):
        raise ConflictError("A newer Stepwell stored an API key. Upgrade this one.")
    return _Stored.model_validate_json(stored).key
