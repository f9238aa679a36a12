"""Checks of what a deployment stands on."""

import asyncio
import io
import shutil
import uuid
from collections.abc import Iterator
from contextlib import aclosing

from pydantic import BaseModel, computed_field

from stepwell.blobs.marked import MARKS
from stepwell.blobs.store import Blobs, BlobStore, has_store, in_thread
from stepwell.client.doctor.findings import (
    ANSWER_SECONDS,
    EMBEDDED_REMEDY,
    PATIENCE_SECONDS,
    Check,
    cause_of,
    failed,
    ok,
    size,
    warning,
)
from stepwell.client.doctor.redis import check_redis
from stepwell.config.settings import Settings
from stepwell.core.errors import StepwellError
from stepwell.core.settings import misspelt_variables
from stepwell.db.topology import without_credentials
from stepwell.memory.connection import MemoryConnection
from stepwell.models.chat_models import open_chat_model
from stepwell.runtime.backend import open_backend
from stepwell.sandbox.bubblewrap import find_bubblewrap
from stepwell.sandbox.command import probe

_LITTLE_DISK_BYTES = 500 << 20


class Diagnosis(BaseModel):
    checks: list[Check]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


async def diagnose(settings: Settings) -> Diagnosis:
    redis, memory, blobs = await asyncio.gather(
        check_redis(settings), check_memory(settings), check_blobs(settings)
    )
    if has_store(settings) and all(check.status != "failed" for check in (*redis, blobs)):
        blobs = await _check_mark(settings) or blobs
    others = [*_check_disk(settings), check_model(settings), *check_webhooks(settings)]
    sandbox = await check_sandbox(settings)
    return Diagnosis(checks=[*redis, memory, blobs, *others, sandbox, *_check_variables()])


async def check_memory(settings: Settings) -> Check:
    url = settings.memory_url
    outside = "Start `stepwell memory serve` of this release, or correct STEPWELL_MEMORY_URL."
    remedy = outside if url else EMBEDDED_REMEDY
    try:
        # The embedded service has no deadline: its first start downloads the embedder.
        async with (
            asyncio.timeout(ANSWER_SECONDS if url else None),
            aclosing(MemoryConnection(settings, patience=PATIENCE_SECONDS)) as service,
        ):
            health = await service.health()
    except TimeoutError:
        return failed("memory service", f"No answer in {ANSWER_SECONDS} seconds.", remedy)
    except StepwellError as error:
        return failed("memory service", cause_of(error), remedy)
    if stale := health.get("stale"):
        detail = f"Indexed with another embedder than {health['embedder']}: {', '.join(stale)}."
        return failed(
            "memory service",
            detail,
            "Run `stepwell memory reindex`, or set STEPWELL_EMBEDDER back.",
        )
    place = without_credentials(url) if url else f"embedded in {settings.home}"
    return ok("memory service", f"{place}; Qdrant {health['qdrant']}; {health['embedder']}")


async def check_blobs(settings: Settings) -> Check:
    """Write, read, copy, list and delete a small blob, in namespaces of its own."""

    def probe() -> str:
        store = BlobStore.of(settings)
        first, second = (Blobs(store, f"doctor-{uuid.uuid4().hex}") for _ in range(2))
        digest = first.put(io.BytesIO(b"probe"), 5).digest
        try:
            second.copy_from(first.namespace, [digest])
            b"".join(second.read(digest))
        finally:
            first.drop()
            second.drop()
        return store.storage.place

    if settings.blob_url is None and settings.redis_url:
        return ok("blob store", "None is set. Skills that use files need STEPWELL_BLOB_URL.")
    if settings.blob_url is None:
        return ok("blob store", f"embedded in {settings.home}")
    remedy = "Start the store, or correct STEPWELL_BLOB_URL."
    try:
        return ok("blob store", await asyncio.wait_for(in_thread(probe), ANSWER_SECONDS))
    except TimeoutError:
        return failed("blob store", f"No answer in {ANSWER_SECONDS} seconds.", remedy)
    except StepwellError as error:
        return failed("blob store", error.cause, remedy)


async def _check_mark(settings: Settings) -> Check | None:
    """Whether the store is the one that the deployment's other processes use."""
    try:
        async with open_backend(settings) as backend:
            await in_thread(backend.require_blob_store().storage.names, MARKS)
    except StepwellError as error:
        return failed("blob store", error.cause, error.remedy)
    return None


def check_model(settings: Settings) -> Check:
    """Build the model's client, which finds a missing package or key. No request is sent."""
    if settings.model is None:
        return ok("model", "None is set. Skills that call one need STEPWELL_MODEL.")
    try:
        open_chat_model(settings.model, settings, retries=0)
    except StepwellError as error:
        return failed("model", error.cause, error.remedy)
    return ok("model", f"{settings.model} (not called)")


def check_webhooks(settings: Settings) -> Iterator[Check]:
    """Only a warning, since this may be a machine that submits runs and has no worker."""
    hosts = ", ".join(settings.webhook_hosts)
    if hosts and settings.webhook_secret is None:
        detail = "No secret is set, so a worker with these settings sends none."
        yield warning("webhooks", detail, "Set STEPWELL_WEBHOOK_SECRET on the workers.")
    elif hosts:
        yield ok("webhooks", f"{hosts} (not called)")


async def check_sandbox(settings: Settings) -> Check:
    """Only a warning, since this machine may have no worker, and its skills no scripts."""
    if settings.sandbox == "none":
        detail = "Commands and scripts can do whatever the worker can."
        return warning("sandbox", detail, "Unset STEPWELL_SANDBOX.")
    try:
        await probe(settings)
    except StepwellError as error:
        return warning("sandbox", f"{error.cause} Commands and scripts are refused.", error.remedy)
    return ok("sandbox", find_bubblewrap())


def _check_disk(settings: Settings) -> Iterator[Check]:
    if not (settings.redis_url and settings.memory_url) and settings.home.is_dir():
        free = shutil.disk_usage(settings.home).free
        detail, remedy = f"{size(free)} free", "Make room, or move STEPWELL_HOME."
        yield ok("disk", detail) if free > _LITTLE_DISK_BYTES else warning("disk", detail, remedy)


def _check_variables() -> Iterator[Check]:
    for variable, meant in misspelt_variables().items():
        yield warning("settings", f"{variable} is not a setting.", f"Did you mean {meant}?")
