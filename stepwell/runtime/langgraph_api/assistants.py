"""Assistants: a skill with a config and a context, kept in versions. LangGraph's API calls them
assistants, which here is also the name of the built-in skill."""

import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import Field

from stepwell.config import limits
from stepwell.core.errors import ConflictError, NotFoundError
from stepwell.core.json.plain import strictly_plain
from stepwell.core.process import budget
from stepwell.db.keys import decode, encode
from stepwell.runtime.backend import Tenant
from stepwell.runtime.langgraph_api.metadata import checked_metadata
from stepwell.runtime.records import Record, moment
from stepwell.runtime.runs.submission import Submission
from stepwell.runtime.scripts import split_record

_DEFAULTS = uuid.uuid5(uuid.NAMESPACE_OID, "stepwell.assistants")
_MOST_VERSIONS = 1000


class Choices(Record):
    """What one version holds."""

    skill: str
    name: str
    description: str | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)


class Assistant(Choices):
    id: str
    user: str | None
    """Without one, it is the tenant's."""
    version: int = 1
    newest: int = 1
    token: str = ""
    """Of its last write. A skill's default, which is not stored, has none."""
    created_at: datetime
    updated_at: datetime

    @property
    def is_default(self) -> bool:
        return not self.token

    @property
    def stamp(self) -> str | None:
        """For `Submission.assistant`, from which a thread takes its `assistant_id`."""
        return None if self.is_default else self.id

    def config_under(self, config: Mapping[str, Any] | None) -> dict[str, Any]:
        """A run's config over this one, key by key in `configurable` and `metadata`."""
        merged = self.config | dict(config or {})
        for part in ("configurable", "metadata"):
            if part in self.config and isinstance(merged[part], dict):
                merged[part] = self.config[part] | merged[part]
        return merged

    def context_under(self, context: Any) -> Any:
        """A run's context over this one."""
        if self.context and isinstance(context, dict | None):
            return self.context | (context or {})
        return context


def default_id(skill: str) -> str:
    """The same in every deployment, and whatever the skill's version."""
    return str(uuid.uuid5(_DEFAULTS, skill))


def no_such_assistant(assistant_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no assistant or skill {assistant_id!r:.140}.",
        "`assistants.search()` lists them.",
    )


async def read(tenant: Tenant, assistant_id: str) -> Assistant | None:
    found = await _read(tenant, [encode(assistant_id)])
    return found[0] if found else None


async def ids(tenant: Tenant, users: Sequence[str | None] | None) -> list[str]:
    """Of those of these users, or with None of everyone's."""
    indexes = [tenant.keys.key("assistants", "user", user or "") for user in users or ()]
    everyones = tenant.keys.key("assistants")
    found = await tenant.backend.database.execute("SUNION", *indexes or [everyones])
    return sorted(decode(each.decode()) for each in found)


async def find(tenant: Tenant, users: Sequence[str | None] | None) -> AsyncIterator[Assistant]:
    """Those of these users, or with None everyone's."""
    for assistant_id in await ids(tenant, users):
        async with budget.refunded():
            if assistant := await read(tenant, assistant_id):
                yield assistant


async def version(tenant: Tenant, assistant: Assistant, number: int) -> Assistant | None:
    """With the time when that version was made."""
    if assistant.is_default:
        return assistant
    record = await tenant.read("HGET", tenant.keys.key("assistant", assistant.id), number)
    if record is None:
        return None
    header, packed = split_record(record)
    own = {"version": number, "created_at": moment(header["at"])}
    return assistant.model_copy(update=await tenant.payloads.get("", packed) | own)


async def create(tenant: Tenant, assistant_id: str, user: str | None, choices: Choices) -> bool:
    """False if the id is taken, by anyone."""
    await tenant.backend.fleet.add_tenant(tenant.name)
    return await _write(tenant, assistant_id, user, "", 1, _packed(tenant, choices))


async def revise(tenant: Tenant, assistant: Assistant, changes: Mapping[str, Any]) -> bool:
    """Add a version, and make it current. False if the assistant has changed since it was read."""
    if assistant.newest >= _MOST_VERSIONS:
        raise ConflictError(
            f"Assistant {assistant.id} has {_MOST_VERSIONS:,} versions, which is the limit.",
            "Create another, and pass what changes often with each run.",
        )
    metadata = assistant.metadata | changes.get("metadata", {})
    choices = Choices(**dict(assistant) | dict(changes) | {"metadata": metadata})
    packed = _packed(tenant, choices)
    return await _write(
        tenant, assistant.id, assistant.user, assistant.token, assistant.newest + 1, packed
    )


async def choose(tenant: Tenant, assistant: Assistant, version: int) -> bool:
    """Make a version current. False if the assistant has changed since it was read."""
    if not 1 <= version <= assistant.newest:
        raise NotFoundError(
            f"Assistant {assistant.id} has no version {version}.", f"Give 1 to {assistant.newest}."
        )
    return await _write(tenant, assistant.id, assistant.user, assistant.token, version, b"")


async def delete(tenant: Tenant, assistant: Assistant) -> None:
    await tenant.call("delete_assistant", encode(assistant.id), encode(assistant.user or ""))


def _packed(tenant: Tenant, choices: Choices) -> bytes:
    # The rules of a run's own config, which cannot name a thread or a checkpoint.
    Submission.of(choices.skill, None, config=choices.config)
    checked_metadata(choices.metadata)
    return tenant.payloads.pack(strictly_plain(choices, "The assistant", limits.MEBIBYTE))


async def _write(
    tenant: Tenant, assistant_id: str, user: str | None, seen: str, version: int, packed: bytes
) -> bool:
    names = (encode(assistant_id), encode(user or ""))
    outcome, _ = await tenant.call(
        "write_assistant", *names, uuid.uuid4().hex, seen, version, packed
    )
    return outcome == "ok"


async def _read(tenant: Tenant, ids: Sequence[str | bytes]) -> list[Assistant]:
    _, rows = await tenant.call("read_assistants", *ids)
    return [
        Assistant(
            **await tenant.payloads.get("", split_record(record)[1]),
            id=decode(assistant_id.decode()),
            user=decode(user.decode()) or None,
            version=int(version),
            newest=int(newest),
            token=token.decode(),
            created_at=moment(created),
            updated_at=moment(updated),
        )
        for assistant_id, record, version, newest, token, user, created, updated in rows
    ]
