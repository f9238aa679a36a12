"""Checks of what a deployment stands on. Every finding that is not `ok` has a remedy."""

import asyncio
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, aclosing
from typing import Any, Literal

from pydantic import BaseModel, computed_field
from redis.exceptions import RedisError, ResponseError

from stepwell.config.settings import Settings
from stepwell.core.chat_models import open_chat_model
from stepwell.core.database import Database
from stepwell.core.errors import StepwellError
from stepwell.core.keys import Keyspace
from stepwell.core.local import redis_service
from stepwell.core.local.program import OLDEST_VERSION
from stepwell.core.settings import misspelt_variables
from stepwell.core.wire.address import without_credentials
from stepwell.memory.connection import MemoryConnection

_PATIENCE_SECONDS = 1
_ANSWER_SECONDS = 10
_NEARLY_FULL = 0.8
_LITTLE_DISK_BYTES = 500 << 20
_EMBEDDED_REMEDY = "`stepwell down` makes the embedded services start afresh."

Info = Mapping[str, Any]


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


class Diagnosis(BaseModel):
    checks: list[Check]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


def _ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def _warning(name: str, detail: str, remedy: str) -> Check:
    return Check(name=name, status="warning", detail=detail, remedy=remedy)


def _failed(name: str, detail: str, remedy: str) -> Check:
    return Check(name=name, status="failed", detail=detail, remedy=remedy)


async def diagnose(settings: Settings) -> Diagnosis:
    redis, memory = await asyncio.gather(check_redis(settings), check_memory(settings))
    others = [*_check_disk(settings), check_model(settings), *_check_variables()]
    return Diagnosis(checks=[*redis, memory, *others])


async def check_redis(settings: Settings) -> list[Check]:
    url = settings.redis_url
    place = without_credentials(url) if url else f"embedded in {settings.home}"
    remedy = (
        "Start Redis, or correct STEPWELL_REDIS_URL. Unset, an embedded Redis is used."
        if url
        else _EMBEDDED_REMEDY
    )
    try:
        async with AsyncExitStack() as stack:
            if url is None:
                service = redis_service(settings)
                stack.callback(service.detach)
                url = f"unix://{await asyncio.to_thread(service.attach)}"
            database = Database(url, patience=_PATIENCE_SECONDS)
            stack.push_async_callback(database.aclose)
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await _examine(database, settings.prefix, place)
    except TimeoutError:
        return [_failed("redis", f"{place}: no answer in {_ANSWER_SECONDS} seconds.", remedy)]
    except RedisError as error:
        remedy = "Check that this is a Redis primary, and that its user may run scripts."
        return [_failed("redis", f"{place}: {error}", remedy)]
    except StepwellError as error:
        return [_failed("redis", _cause(error), remedy)]


def _cause(error: StepwellError) -> str:
    """An error's message, less its advice to run this very command."""
    cause, _, advice = str(error).rpartition(". ")
    return f"{cause}." if "stepwell doctor" in advice else str(error)


async def _examine(database: Database, prefix: str, place: str) -> list[Check]:
    await database.execute("EVAL", "return 1", 1, Keyspace.of_deployment(prefix).base)
    try:
        info = await database.execute("INFO")
    except ResponseError:
        detail = f"{place} answers, but forbids INFO, so its settings are unknown."
        remedy = "Confirm that it has appendonly yes, appendfsync always and noeviction."
        return [_warning("redis", detail, remedy), await _check_workers(database, prefix)]
    checks = [_check_server(info, place), _check_persistence(info)]
    if info.get("aof_enabled"):
        checks.append(await _check_fsync(database))
    checks += [_check_eviction(info), _check_room(info)]
    return [*checks, await _check_workers(database, prefix)]


def _check_server(info: Info, place: str) -> Check:
    product = "Valkey" if "valkey_version" in info else "Redis"
    version = str(info.get("valkey_version") or info.get("redis_version"))
    detail = f"{product} {version}, {place}"
    if tuple(int(part) for part in version.split(".") if part.isdecimal()) < OLDEST_VERSION:
        return _failed("redis", detail, "Use Redis or Valkey 7.0 or later.")
    if info.get("role") == "slave":
        return _failed(
            "redis", f"{detail}, is a replica.", "Set STEPWELL_REDIS_URL to the primary."
        )
    return _ok("redis", detail)


def _check_persistence(info: Info) -> Check:
    name = "redis persistence"
    if info.get("aof_last_write_status") == "err" or info.get("rdb_last_bgsave_status") == "err":
        return _failed(name, "Its last write to disk failed.", "Check its disk, and read its log.")
    if info.get("aof_enabled"):
        return _ok(name, "appendonly yes")
    remedy = "Set `appendonly yes` and `appendfsync always`."
    if info.get("connected_slaves"):
        return _warning(name, "appendonly no: a failover may lose the latest writes.", remedy)
    return _failed(name, "appendonly no: a crash loses runs, and may repeat effects.", remedy)


async def _check_fsync(database: Database) -> Check:
    name, remedy = "redis fsync", "Set `appendfsync always`."
    try:
        found = await database.execute("CONFIG", "GET", "appendfsync")
        policy = found[1].decode() if found else None
    except ResponseError:
        policy = None
    if policy is None:
        detail = "CONFIG is forbidden, so appendfsync is unknown."
        return _warning(name, detail, "Confirm with its operator that it has `appendfsync always`.")
    if policy != "always":
        detail = (
            f"appendfsync {policy}: a power cut loses the latest writes, and may repeat effects."
        )
        return _warning(name, detail, remedy)
    return _ok(name, "appendfsync always")


def _check_eviction(info: Info) -> Check:
    name, remedy = "redis eviction", "Set `maxmemory-policy noeviction`."
    policy = info.get("maxmemory_policy")
    if policy is None:
        return _warning(name, "It does not report its maxmemory-policy.", remedy)
    if policy != "noeviction":
        return _failed(name, f"maxmemory-policy {policy}: when full, it deletes state.", remedy)
    return _ok(name, "maxmemory-policy noeviction")


def _check_room(info: Info) -> Check:
    name = "redis room"
    used, limit = info.get("used_memory", 0), info.get("maxmemory")
    if not limit:
        return _ok(name, f"{_size(used)} used, no maxmemory")
    detail = f"{_size(used)} of {_size(limit)} used"
    remedy = "Raise its maxmemory, lower STEPWELL_RETENTION_DAYS or delete old threads."
    if used >= limit:
        return _failed(name, f"It is full: {detail}.", remedy)
    return _warning(name, detail, remedy) if used > limit * _NEARLY_FULL else _ok(name, detail)


async def _check_workers(database: Database, prefix: str) -> Check:
    from stepwell.runtime.fleet import Fleet

    if workers := await Fleet(database, prefix).workers():
        return _ok("workers", f"{len(workers)} live")
    return _warning("workers", "None is live, so queued runs wait.", "Start `stepwell worker`.")


async def check_memory(settings: Settings) -> Check:
    url = settings.memory_url
    remedy = (
        "Start `stepwell memory serve`, or correct STEPWELL_MEMORY_URL."
        if url
        else _EMBEDDED_REMEDY
    )
    try:
        # The embedded service has no deadline: its first start downloads the embedder.
        async with (
            asyncio.timeout(_ANSWER_SECONDS if url else None),
            aclosing(MemoryConnection(settings, patience=_PATIENCE_SECONDS)) as service,
        ):
            health = await service.health()
    except TimeoutError:
        return _failed("memory service", f"No answer in {_ANSWER_SECONDS} seconds.", remedy)
    except StepwellError as error:
        return _failed("memory service", _cause(error), remedy)
    if stale := health.get("stale"):
        detail = f"Indexed with another embedder than {health['embedder']}: {', '.join(stale)}."
        return _failed(
            "memory service",
            detail,
            "Run `stepwell memory reindex`, or set STEPWELL_EMBEDDER back.",
        )
    place = without_credentials(url) if url else f"embedded in {settings.home}"
    return _ok("memory service", f"{place}; Qdrant {health['qdrant']}; {health['embedder']}")


def check_model(settings: Settings) -> Check:
    """Build the model's client, which finds a missing package or key. No request is sent."""
    if settings.model is None:
        return _ok("model", "None is set. Skills that call one need STEPWELL_MODEL.")
    try:
        open_chat_model(settings.model, settings, retries=0)
    except StepwellError as error:
        cause, _, remedy = str(error).rpartition(". ")
        return _failed("model", f"{cause}.", remedy)
    return _ok("model", f"{settings.model} (not called)")


def _check_disk(settings: Settings) -> Iterator[Check]:
    if not (settings.redis_url and settings.memory_url) and settings.home.is_dir():
        free = shutil.disk_usage(settings.home).free
        detail, remedy = f"{_size(free)} free", "Make room, or move STEPWELL_HOME."
        yield _ok("disk", detail) if free > _LITTLE_DISK_BYTES else _warning("disk", detail, remedy)


def _check_variables() -> Iterator[Check]:
    for variable, meant in misspelt_variables().items():
        yield _warning("settings", f"{variable} is not a setting.", f"Did you mean {meant}?")


def _size(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GiB" if size >> 30 else f"{size / (1 << 20):,.1f} MiB"
