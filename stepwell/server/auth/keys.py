"""API keys. Only a digest of each is stored, so a copy of Redis opens no door."""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import get_args

from stepwell.core.errors import InvalidInputError, NotFoundError
from stepwell.runtime.access.api_keys import ApiKey, KeyTable, Role
from stepwell.runtime.arguments import checked_choice, checked_groups, checked_name, optional_name
from stepwell.runtime.backend import Backend, Tenant
from stepwell.runtime.schedules import schedules

_ID_CHARACTERS = 12


class ApiKeys(KeyTable):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._backend = backend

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
            raise InvalidInputError("A key with the role 'user' stands for one.", "Pass --user.")
        if role != "user" and (user is not None or groups):
            raise InvalidInputError(
                f"A key with the role {role!r} names the user and groups in each request.",
                "Leave out --user and --group, or give it the role 'user'.",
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
            digest=digest,
        )
        await self._write(key)
        return key, secret

    async def find(self, digest: str) -> ApiKey | None:
        """The key with this digest, unless it is revoked."""
        key = await self.get(digest)
        return None if key is None or key.revoked_at else key

    async def revoke(self, key_id: str) -> ApiKey:
        """By its id, or by its secret, which is what someone who finds a leaked key has."""
        for key in await self.list():
            if key_id == key.id or digest_of(key_id) == key.digest:
                return await self._revoke(key)
        raise NotFoundError("There is no such key.", "`stepwell keys list` shows their ids.")

    async def _revoke(self, key: ApiKey) -> ApiKey:
        revoked = key.model_copy(update={"revoked_at": key.revoked_at or datetime.now(UTC)})
        await self._write(revoked)
        await self._execute("PUBLISH", self.revocations, key.id)
        await schedules.disable_those_of(Tenant(self._backend, key.tenant), revoked)
        return revoked


def digest_of(secret: str) -> str:
    """A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()
