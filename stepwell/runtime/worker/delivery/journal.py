"""A run's journal in Redis: its calls, and the answers to its pauses."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

from stepwell.graphs.host import Answer, Entry
from stepwell.runtime.runs import journals, reading, skimming
from stepwell.runtime.scripts import split_record
from stepwell.runtime.worker.delivery.lease import Claim


class RedisJournal:
    """Read once, when the run is taken: only its holder writes to it."""

    def __init__(self, claim: Claim, answers: dict[str, Answer]) -> None:
        self.answers = answers
        self.is_format_1 = claim.fields["format"] == "1"
        self.format_1_pauses: dict[str, Any] = {}
        self._claim = claim
        self._scopes: defaultdict[str, dict[str, Entry]] = defaultdict(dict)

    @classmethod
    async def read(cls, claim: Claim) -> Self:
        journal = cls(claim, {id: await _answer(claim, it) for id, it in claim.answers.items()})
        for packed in claim.journal:
            entry = await journals.unpack(claim.tenant, claim.thread, packed)
            journal._scopes[entry.scope][entry.id] = entry
        if journal.is_format_1:
            journal.format_1_pauses = await _pauses(claim)
        return journal

    def entries(self, scope: str) -> Mapping[str, Entry]:
        return self._scopes.get(scope, {})

    async def write(self, *entries: Entry) -> None:
        pairs: list[str | bytes] = []
        for entry in entries:
            pairs += [entry.id, journals.pack(self._claim.tenant, entry)]
        await self._claim.write("journal", int(entries[-1].state == "started"), *pairs)
        for entry in entries:
            self._scopes[entry.scope][entry.id] = entry

    async def inherited(self) -> list[Entry]:
        claim = self._claim
        return await journals.of_stopped_runs(claim.tenant, claim.thread, before=claim.run)


async def _answer(claim: Claim, record: bytes) -> Answer:
    header, payload = split_record(record)
    value = await claim.tenant.payloads.get(claim.thread, payload) if payload else None
    if header["source"] == "person":
        value = value["value"]  # type: ignore[index]
    return Answer(header["source"], value, header["retries"])


async def _pauses(claim: Claim) -> dict[str, Any]:
    tenant = claim.tenant
    run = (await reading.read(tenant, claim.run)).run
    headers = await skimming.skim(tenant, run, "question")
    questions = await skimming.pick(tenant, run, [header.id for header in headers])
    open_pauses = tenant.keys.key("run", claim.run, "scopes")
    timers = [id.decode() for id in await tenant.backend.database.execute("HKEYS", open_pauses)]
    asked = {event.data["id"]: event.data["value"] for event in questions}
    return dict.fromkeys([*claim.answers, *timers]) | asked
