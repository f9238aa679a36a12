"""Checking a request for a run, and storing it."""

import uuid
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self, get_args

from stepwell.blobs import contents
from stepwell.config import limits
from stepwell.core.arguments import checked_choice, checked_groups, checked_name, optional_name
from stepwell.core.errors import ConflictError, InvalidInputError, NotFoundError
from stepwell.core.json.plain import fingerprint, strictly_plain
from stepwell.core.json.schemas import misfit
from stepwell.core.process import budget
from stepwell.db.keys import decode, encode
from stepwell.db.scripts import Duration, Name, script
from stepwell.runtime.backend import RefusalError, Tenant
from stepwell.runtime.files import namespaces
from stepwell.runtime.live_skills import provide_assistant
from stepwell.runtime.records import IfBusy, Run
from stepwell.runtime.runs import reading
from stepwell.runtime.runs.reading import Snapshot
from stepwell.runtime.runs.sides import marked, side_for
from stepwell.runtime.runs.webhook_targets import Target
from stepwell.skills.library.store import LATEST
from stepwell.skills.library.version import SkillVersion
from stepwell.skills.reading.names import ASSISTANT, canonical
from stepwell.telemetry import tracing

_CONFIG_KEYS = ("configurable", "metadata", "tags", "recursion_limit", "max_concurrency")
_CONFIG_SCHEMA = {
    "type": "object",
    "properties": {
        "configurable": {"type": "object"},
        "metadata": {"type": "object"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "recursion_limit": {"type": "integer", "minimum": 1},
        "max_concurrency": {"type": "integer", "minimum": 1},
    },
}


class Placement(NamedTuple):
    """The version that a new run gets."""

    version: SkillVersion
    side: str | None = None
    """Its side of a canary, as it is stored."""


@dataclass(frozen=True)
class Submission:
    skill: str
    request: dict[str, Any]
    """What the worker needs: `input`, `groups`, `context`, `config`, and a fork's `origin`."""
    user: str | None = None
    thread: str | None = None
    version: str | None = None
    if_busy: str = "enqueue"
    webhook: str | None = None
    assistant: str | None = None
    """The id of the assistant that it came through, unless that is the skill's default."""
    supersedes: bool = False
    """Whether a run ahead of it that waits for an answer is cancelled, as LangGraph's API does."""
    is_temporary: bool = False
    """Whether the run and its thread are deleted soon after it ends."""
    upload: str | None = None
    """The namespace that holds the contents of the request's `files`."""
    priority: int = 0

    @classmethod
    def of(
        cls,
        skill: str,
        input: Any,
        *,
        user: str | None = None,
        thread: str | None = None,
        groups: Iterable[str] | None = None,
        context: Any = None,
        config: Mapping[str, Any] | None = None,
        version: str | None = None,
        if_busy: str = "enqueue",
        webhook: str | None = None,
        priority: int = 0,
    ) -> Self:
        given = {"input": {} if input is None else input, "context": context, "config": config}
        request = strictly_plain(given, "The input", limits.INPUT_BYTES)
        _check_config(request["config"])
        if webhook is not None:
            Target.of(webhook)
        return cls(
            checked_name(skill, "skill's name"),
            request | {"groups": checked_groups(groups)},
            optional_name(user, "user"),
            optional_name(thread, "thread"),
            optional_name(version, "version"),
            checked_choice(if_busy, get_args(IfBusy), "if_busy"),
            webhook,
            priority=_checked_priority(priority),
        )

    def labelling(self, metadata: Mapping[str, Any]) -> Self:
        """With metadata for the thread that its run will make."""
        labels = {"thread_metadata": dict(metadata)} if metadata else {}
        return replace(self, request=self.request | labels)

    def following(self) -> Self:
        """To start where the run ahead ends, and not at the `checkpoint` where that one waits."""
        request = dict(self.request)
        request["follows"] = request.pop("checkpoint")
        return replace(self, request=request)

    def sent_by(self, tenant: Tenant) -> Self:
        """With the fields that its user was authenticated with, if that user is the sender."""
        if not tenant.auth_user or tenant.auth_user["identity"] != self.user:
            return self
        return replace(self, request=self.request | {"auth_user": dict(tenant.auth_user)})

    async def resolve(self, tenant: Tenant) -> SkillVersion:
        """The version that would run it, if that version can."""
        return (await self.place(tenant, self.thread or "")).version

    async def place(self, tenant: Tenant, thread: str, *, is_own: bool = True) -> Placement:
        """The same, with its side of a canary. That is the side of `thread`: see `side_for`."""
        version = await version_for(tenant, self.skill, self.version)
        if not (canary := version.canary):
            return Placement(await self._checked(tenant, version))
        side, is_new = await side_for(tenant, version, thread, is_own=is_own)
        if self.version and self.version.lower() != LATEST:
            is_chosen = is_new and version.status == "canary"
            mark = marked(canary, "chosen") if is_chosen else None
            return Placement(await self._checked(tenant, version), mark)
        if side in ("canary", "chosen"):
            try:
                version = await self._checked(
                    tenant, await tenant.backend.library.version(canary.digest)
                )
                return Placement(version, marked(canary, side))
            except InvalidInputError:
                if not is_new:
                    raise
                side = None  # The draw must not refuse a request that the live version takes.
        return Placement(await self._checked(tenant, version), side and marked(canary, side))

    async def _checked(self, tenant: Tenant, version: SkillVersion) -> SkillVersion:
        await self.check_webhook(tenant, version.digest)
        await budget.compute(self.check, version)
        if (context := self.request.get("context")) is not None:
            inspection = await tenant.backend.library.inspection(version.digest)
            await budget.compute(check_context, context, version.name, inspection.context_shape)
        return version

    async def check_webhook(self, tenant: Tenant, digest: str) -> None:
        if self.webhook is None:
            return
        target, library = Target.of(self.webhook), tenant.backend.library
        target.require_listed(tenant.backend.settings)
        if not (version := await library.version(digest)).pinned:
            target.require_allowed((await library.contents(version)).project_file)

    def check(self, version: SkillVersion) -> None:
        if version.needs_user and self.user is None:
            raise InvalidInputError(
                f"Skill {version.name!r} has a memory grant, so its runs need a user.",
                "Pass user=, or --user.",
            )
        if not self.request.keys() & {"origin", "command"}:
            check_input(self.request["input"], version.name, version.input_schema)

    def fields(self, run_id: str, placement: Placement) -> dict[str, str]:
        version, side = placement
        names = {"skill": version.name, "thread": self.thread or run_id, "user": self.user}
        names |= {"assistant": self.assistant, "upload": self.upload}
        encoded = {field: encode(name) for field, name in names.items() if name}
        flags = {"supersedes": self.supersedes, "temporary": self.is_temporary}
        raised = {field: "1" for field, is_set in flags.items() if is_set}
        if traceparent := tracing.current_traceparent():
            encoded["traceparent"] = traceparent
        if side:
            encoded["side"] = side
        if self.priority:
            encoded["priority"] = str(self.priority)
        return {"id": run_id, **encoded, **raised, **version_fields(version)}


async def version_for(tenant: Tenant, skill: str, version: str | None = None) -> SkillVersion:
    """The version that is named, or else the live one."""
    if canonical(skill) == ASSISTANT:
        await provide_assistant(tenant.backend.library)
    return await tenant.backend.library.resolve(skill, version)


def version_fields(version: SkillVersion) -> dict[str, str]:
    fields = {"version": version.digest, "queue": version.manifest.queue}
    fields |= {"keeps": "1"} if version.manifest.on_failure == "keep" else {}
    names = {"concurrency", "concurrency_per_user"}
    given = version.manifest.model_dump(include=names, exclude_none=True)
    return fields | {name: str(limit) for name, limit in given.items()}


@asynccontextmanager
async def with_files(
    tenant: Tenant, submission: Submission, files: object
) -> AsyncIterator[Submission]:
    """Upload a run's files. Submit inside the block: they are deleted unless a new run has them."""
    settings = tenant.backend.settings
    if not (given := contents.checked_files({} if files is None else files, settings)):
        yield submission
        return
    async with namespaces.uploading(tenant) as blobs:
        nodes = await contents.store_all(given, blobs, settings)
        request = submission.request | {
            "files": {path: list(nodes[path]) for path in sorted(nodes)}
        }
        yield replace(submission, request=request, upload=blobs.namespace)


async def submit(
    tenant: Tenant,
    submission: Submission,
    *,
    run_id: str | None = None,
    idempotency_key: str | None = None,
    delay: float = 0,
    schedule: tuple[str, bytes] | tuple[None, None] = (None, None),
) -> Run:
    """`schedule` is the id and the digest of the one that fires, which must still hold."""
    # Made here, so that a script whose reply was lost can run again and find its own run.
    run_id = run_id or str(uuid.uuid4())
    idempotency = {}
    if idempotency_key is not None:
        key = encode(checked_name(idempotency_key, "idempotency key"))
        skill = canonical(submission.skill)
        # Sent again, it finds the thread there, and so has no metadata for it.
        request = {key: it for key, it in submission.request.items() if key != "thread_metadata"}
        if "follows" in request:  # Nor need the run ahead still wait.
            request["checkpoint"] = request.pop("follows")
        asked = (skill, request, submission.user, submission.thread)
        extras = [submission.webhook] if submission.webhook else []
        digest = await budget.compute(fingerprint, *asked, *extras)
        idempotency = {"idempotency_key": key, "fingerprint": digest}
    try:
        placement = await submission.place(tenant, submission.thread or run_id)
    except (ConflictError, InvalidInputError, NotFoundError):
        # The skill may have changed since the key was first used.
        if idempotency and (first := await _first_with_key(tenant, idempotency)):
            return first
        # An unsafe Redis has refused the skill too, and that is the cause to name.
        await tenant.backend.database.check(tenant.keys, for_new_work=True)
        raise
    await tenant.backend.fleet.add_tenant(tenant.name)
    sender = {"api_key": tenant.api_key} if tenant.api_key else {}
    if origin := submission.request.get("origin"):
        sender["source"] = encode(origin["thread"])
    if start := (origin or submission.request).get("checkpoint"):
        sender["start"] = encode(start)
    pack = tenant.payloads.pack
    name = placement.version.name
    about = span_attributes(tenant, name, run_id)
    with tracing.current(tracing.start_span(f"submit {name}", about, kind="PRODUCER")):
        try:
            stored = await _submit(
                tenant,
                submission.fields(run_id, placement) | idempotency | sender,
                pack(submission.sent_by(tenant).request),
                submission.if_busy,
                delay,
                pack(submission.webhook) if submission.webhook else None,
                *schedule,
            )
        except RefusalError as refusal:
            if refusal.reason == "other_side":
                return await submit(
                    tenant,
                    submission,
                    run_id=run_id,
                    idempotency_key=idempotency_key,
                    delay=delay,
                    schedule=schedule,
                )
            raise ConflictError(*_explain(refusal, submission.thread, idempotency_key)) from None
    return await reading.as_run(tenant, stored)


@script
async def _submit(
    tenant: Tenant,
    fields: dict[str, str],
    request: bytes,
    if_busy: str,
    delay: Duration,
    webhook: bytes | None,
    schedule: Name | None,
    schedule_digest: bytes | None,
) -> Snapshot: ...


def span_attributes(tenant: Tenant, skill: str, run_id: str) -> tracing.Attributes:
    return {"stepwell.run": run_id, "stepwell.skill": skill, "stepwell.tenant": tenant.name}


async def _first_with_key(tenant: Tenant, idempotency: dict[str, str]) -> Run | None:
    key = f"{tenant.keys.base}idempotency:{idempotency['idempotency_key']}"
    run_id = await tenant.execute("GET", key)
    stored = await reading.read(tenant, run_id.decode()) if run_id else None
    is_same = stored and stored.record.fingerprint == idempotency["fingerprint"]
    return stored.run if stored and is_same else None


def _explain(refusal: RefusalError, thread: str | None, key: str | None) -> tuple[str, str]:
    detail, another = decode(refusal.detail), "Choose another thread id."
    return {
        "key_reused": (
            f"The idempotency key {key!r} was used for another request.",
            "Send the same request again, or use a new key.",
        ),
        "upload_expired": (
            "The run's files took over a day to upload, and were deleted.",
            "Submit it again.",
        ),
        "schedule_changed": ("The schedule was changed or deleted as it fired.", ""),
        "other_user": (f"Thread {thread!r} belongs to another user.", another),
        "other_skill": (f"Thread {thread!r} belongs to skill {detail!r}.", another),
        "unknown_outcome": (
            f"Thread {thread!r} waits in run {detail}, which may have made a change that nobody "
            "has confirmed.",
            "Answer that run or cancel it, then send this again.",
        ),
        "approval": (
            f"Thread {thread!r} waits for an approver's answer in run {detail}.",
            "Wait for the answer or cancel that run, then send this again.",
        ),
        "busy": (
            f"Thread {thread!r} is busy with run {detail}.",
            "Wait for it or cancel it, or submit with if_busy='enqueue'.",
        ),
    }[refusal.reason]


def check_input(input: Any, skill: str, schema: dict[str, Any] | None) -> None:
    keys = list((schema or {}).get("properties", ()))
    fault = misfit(input, schema)
    # LangGraph drops the keys that it does not know, which hides a misspelling.
    if not fault and keys and input and not input.keys() & keys:
        fault = f"it has no key {next(iter(input))!r:.80}"
    if fault:
        remedy = f"Its keys are: {', '.join(keys)}." if keys else "Correct the input."
        raise InvalidInputError(f"The input does not fit skill {skill!r}: {fault}.", remedy)


def check_context(context: Any, skill: str, shape: dict[str, Any] | None) -> None:
    if shape and (fault := misfit(context, shape)):
        keys = ", ".join(shape["properties"])
        remedy = f"Its keys are: {keys}." if keys else "Leave the context out."
        raise InvalidInputError(f"The context does not fit skill {skill!r}: {fault}.", remedy)


@lru_cache(1024)
def default_id(skill: str) -> str:
    """The id of a skill's own assistant, whatever the deployment or the skill's version."""
    return str(uuid.uuid5(uuid.uuid5(uuid.NAMESPACE_OID, "stepwell.assistants"), skill))


def is_reserved(key: str) -> bool:
    """Whether the runtime owns this key of a config's `configurable` or `metadata`."""
    return key in ("thread_id", "run_id") or key.startswith(("__", "checkpoint_", "stepwell_"))


def _checked_priority(priority: Any) -> int:
    is_whole = isinstance(priority, int) and not isinstance(priority, bool)
    if not is_whole or abs(priority) > limits.PRIORITY:
        raise InvalidInputError(
            f"The priority is {priority!r:.80}.",
            f"Give a whole number from -{limits.PRIORITY} to {limits.PRIORITY}. Higher goes first.",
        )
    return int(priority)


def _check_config(config: Any) -> None:
    if config is None:
        return
    if fault := misfit(config, _CONFIG_SCHEMA):
        raise InvalidInputError(f"The config is malformed: {fault}.", "Correct it.")
    for key in config.keys() - _CONFIG_KEYS:
        raise InvalidInputError(
            f"The config has the key {key!r:.80}.",
            f"Use {', '.join(_CONFIG_KEYS)}, and put values of your own under 'configurable'.",
        )
    for key in [*config.get("configurable", ()), *config.get("metadata", ())]:
        if is_reserved(key):
            raise InvalidInputError(
                f"The config sets {key!r:.80}, which the runtime owns.",
                "Remove it; a thread is chosen with thread=.",
            )
