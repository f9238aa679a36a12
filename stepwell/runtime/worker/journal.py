"""A run's journal in Redis: its effects, and the answers to its pauses."""

import base64
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

from stepwell.graphs.host import Answer, Entry
from stepwell.runtime.scripts import split_record
from stepwell.runtime.worker.claim import Claim


class RedisJournal:
    """Read once, when the run is taken: only its holder writes to it."""

    def __init__(self, claim: Claim, answers: dict[str, Answer]) -> None:
        self.answers = answers
        self._claim = claim
        self._scopes: defaultdict[str, dict[str, Entry]] = defaultdict(dict)

    @classmethod
    async def read(cls, claim: Claim) -> Self:
        journal = cls(claim, {id: await _answer(claim, it) for id, it in claim.answers.items()})
        for packed in claim.journal:
            entry = _entry(await claim.tenant.payloads.get(claim.thread, packed))
            journal._scopes[entry.scope][entry.id] = entry
        return journal

    def entries(self, scope: str) -> Mapping[str, Entry]:
        return self._scopes.get(scope, {})

    async def write(self, *entries: Entry) -> None:
        pack = self._claim.tenant.payloads.pack
        pairs: list[str | bytes] = []
        for entry in entries:
            pairs += [entry.id, pack(_fields(entry))]
        await self._claim.write("journal", int(entries[-1].state == "started"), *pairs)
        for entry in entries:
            self._scopes[entry.scope][entry.id] = entry


def _fields(entry: Entry) -> dict[str, Any]:
    result = entry.result and [entry.result[0], base64.b64encode(entry.result[1]).decode()]
    return vars(entry) | {"result": result}


def _entry(fields: dict[str, Any]) -> Entry:
    result = fields.pop("result")
    return Entry(**fields, result=result and (result[0], base64.b64decode(result[1])))


async def _answer(claim: Claim, record: bytes) -> Answer:
    header, payload = split_record(record)
    value = await claim.tenant.payloads.get(claim.thread, payload) if payload else None
    if header["source"] == "person":
        value = value["value"]  # type: ignore[index]
    return Answer(header["source"], value, header["retries"])
