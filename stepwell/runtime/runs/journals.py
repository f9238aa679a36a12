"""The stored form of a journal's entries, and reading those of runs that have stopped."""

import base64
from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from stepwell.db.scripts import Name, script
from stepwell.graphs.host import Answer, Entry
from stepwell.runtime.backend import Tenant
from stepwell.runtime.payloads import split_record
from stepwell.runtime.runs import reading

_DEFAULTS = {field.name: field.default for field in fields(Entry) if field.default is not MISSING}
_SERIALIZED = ("result", "writes")
_STOPPED_RUNS = 100


def pack(tenant: Tenant, entry: Entry) -> bytes:
    stored = {name: it for name, it in vars(entry).items() if it != _DEFAULTS.get(name, MISSING)}
    for name in stored.keys() & _SERIALIZED:
        stored[name] = [stored[name][0], base64.b64encode(stored[name][1]).decode()]
    return tenant.payloads.pack(stored)


async def unpack(tenant: Tenant, thread: str, packed: bytes) -> Entry:
    stored: dict[str, Any] = await tenant.payloads.get(thread, packed)
    for name in filter(stored.get, _SERIALIZED):
        stored[name] = (stored[name][0], base64.b64decode(stored[name][1]))
    return Entry(**stored)


async def unpack_answers(
    tenant: Tenant, thread: str, records: Mapping[str, bytes]
) -> dict[str, Answer]:
    answers = {}
    for id, (header, payload) in zip(records, map(split_record, records.values()), strict=True):
        value: Any = await tenant.payloads.get(thread, payload) if payload else None
        value = value["value"] if header["source"] in ("person", "signal") else value
        answers[id] = Answer(header["source"], value, header["retries"], "undone" in header)
    return answers


async def answers_of(tenant: Tenant, thread: str, run: str) -> dict[str, Answer]:
    flat = await reading.read_history(tenant, "HGETALL", run, "answers")
    records = dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
    return await unpack_answers(tenant, thread, records)


async def of_run(tenant: Tenant, thread: str, run: str) -> list[Entry]:
    packed = await reading.read_history(tenant, "HVALS", run, "journal")
    return [await unpack(tenant, thread, each) for each in packed]


async def of_stopped_runs(tenant: Tenant, thread: str, before: str | None = None) -> list[Entry]:
    """Of a thread's latest runs, expired or not, back to the last one that succeeded."""
    entries: list[Entry] = []
    left = _STOPPED_RUNS
    async for run in reading.find(tenant, {"thread": thread}, before, with_output=False):
        if run.status == "succeeded" or (left := left - 1) < 0:
            return entries
        entries += await of_run(tenant, thread, run.id)
    of_expired = await _read_journals(tenant, thread)
    return entries + [await unpack(tenant, thread, each) for each in of_expired]


@script
async def _read_journals(tenant: Tenant, thread: Name) -> list[bytes]:
    """The entries that a thread's expired runs left to it, from the newest run back."""
