"""The runs to submit, and the people who answer their questions."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stepwell import ConflictError
from tests.chaos import signals, trips, witness
from tests.chaos.bank import LOSSES

STEPS = ("ask", "remember", "pause", "send", "child", "lose", "agent", "signal", "file")
UNFINISHED = ("queued", "running", "waiting")
_EVERY = 1_000_000
_CONVERSATION = [
    ("received", ["reply-0"]),
    ("acted", ["tool-email", "tool-copy", "tool-slip"]),
    ("received", ["reply-1"]),
    ("acted", ["tool-refund"]),
    ("rejected", ["tool-goodwill"]),
    ("received", ["reply-2"]),
]


@dataclass(frozen=True)
class Job:
    name: str
    thread: str
    steps: tuple[str, ...]
    seconds: float = 0
    """Half of the time that each effect takes."""
    loss: str = LOSSES[0]
    """How the bank's replies are lost."""

    @property
    def input(self):
        options = {"steps": list(self.steps), "seconds": self.seconds, "loss": self.loss}
        return {"jobs": [self.name], **options}

    @property
    def files(self):
        return {f"in/{self.name}": f"For {self.name}\n".encode()} if "file" in self.steps else None

    @property
    def children(self):
        return 2 * ("child" in self.steps) + ("agent" in self.steps)

    @property
    def entries(self):
        """What the job adds to its thread's log, in order: each name, and where its value is."""
        parcels = ("parcel-label", "parcel-carriage", "letter-label", "letter-carriage")
        groups = [
            (True, "keyed", ["reserve"]),
            (True, "acted", ["charge"]),
            ("ask" in self.steps, "asked", ["approve", "confirm"]),
            ("signal" in self.steps, "asked", signals.NAMES),
            ("send" in self.steps, "acted", ["box0", "box1", "box2"]),
            ("child" in self.steps, "acted", parcels),
            ("file" in self.steps, "acted", ["stamp"]),
            ("lose" in self.steps, "acted", ["deposit", "balance"]),
            *(("agent" in self.steps, kind, names) for kind, names in _CONVERSATION),
            ("fail" in self.steps, "acted", ["fee"]),
        ]
        return {f"{self.name}/{n}": kind for has, kind, names in groups if has for n in names}


def random_jobs(random, share):
    """Without end. Threads get about three runs each, close enough together to queue up."""
    number = 0
    while True:
        number += 1
        thread = f"thread{number // 12}-{random.randrange(4)}"
        steps = tuple(step for step in STEPS if random.random() < share)
        seconds = round(random.uniform(0.01, 0.15), 3)
        yield Job(f"job{number}", thread, steps, seconds, random.choice(LOSSES))


def caller_of(name):
    """Whether the ledger's name is that of a `tool`, `reply`, `undo`, `move` or `effect`."""
    word = name.partition("/")[2].partition("-")[0]
    return word if word in ("tool", "reply", "undo", "move") else "effect"


def answer_to(question):
    return f"yes to {question}"


class Workload:
    def __init__(self, stack, ledger):
        self.stack, self.ledger = stack, ledger
        self.jobs = {}
        """By run id, in the order that they were accepted."""
        self.forks = {}
        """By run id, the run that each was taken from."""
        self.unknown_outcomes = Counter()
        """By the action that was answered."""
        self.doubts = {}
        """By id, the value of each question about an unknown outcome."""
        self.neglected = set()
        """The runs whose questions nobody answers for now."""
        self._submitting = asyncio.Lock()

    async def prepare(self):
        await witness.swear_in(self.stack)
        for folder in sorted(Path(__file__).with_name("skills").iterdir()):
            await self.stack.publish_folder(folder)

    async def submit(self, job, **options):
        async with self._submitting:
            if "signal" in job.steps:
                await signals.send_early(self.stack.app, job.name, answer_to)
            run = await self.stack.runs.submit(
                "order", job.input, thread=job.thread, user=job.thread, files=job.files, **options
            )
            self.jobs[run.id] = job
        return run

    async def all_runs(self, status=None, outputs=False):
        return await self.stack.runs.list(status=status, limit=_EVERY, outputs=outputs)

    async def runs(self, status=None, outputs=False):
        found = await self.all_runs(status, outputs)
        return [run for run in found if run.skill not in trips.SKILLS]

    async def has_ended(self):
        keys = [self.stack.app._tenant.keys.key("runs", "status", name) for name in UNFINISHED]
        return not await self.stack.backend.database.execute("EXISTS", *keys)

    async def answer(self):
        for run in await self.runs("waiting"):
            await signals.send_late(self.stack.app, run, answer_to)
            for question in run.questions:
                # A child's question also shows on its parent.
                if question.run == run.id and run.id not in self.neglected:
                    with suppress(ConflictError):
                        await self._answer(question)

    async def keep_answering(self):
        while True:
            await self.answer()
            await asyncio.sleep(0.05)

    async def _answer(self, question):
        if question.kind == "ask":
            answer = answer_to(question.value)
        elif question.kind == "interrupt":
            answer = {"decisions": [*map(self._review, question.value["action_requests"])]}
        elif (answer := self._find_out(question)) is None:
            return
        await self.stack.runs.resume(question.run, answer, question=question.id)
        if question.kind == "unknown_outcome":
            self.unknown_outcomes[answer["action"]] += 1

    def _review(self, request):
        name = request["args"]["name"]
        if name.endswith("goodwill"):
            return {"type": "reject"}
        self.ledger.note("approved", name)
        return {"type": "approve"}

    def _find_out(self, question):
        self.doubts[question.id] = question.value
        name = question.value["arguments"]["name"]
        if self.may_still_act(question.run, name):
            return None
        acts = self.ledger.lines("acted", name)
        return {"action": "done", "result": acts[0].value} if acts else {"action": "retry"}

    def may_still_act(self, run, name):
        """A frozen worker finishes its call when it wakes, so the ledger is not yet final."""
        in_flight = self.ledger.deliveries_in_flight() + self.ledger.calls_in_flight()
        return any(line.name in (run, name) and self.is_alive(line.pid) for line in in_flight)

    def is_alive(self, pid):
        return any(it.pid == pid and it.code is None for it in self.stack.cluster.workers)
