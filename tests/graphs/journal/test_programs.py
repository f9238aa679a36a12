"""Generated steps on real workers, under kills, pauses and retries, against a ledger.

It uses only the public client and step functions, so it runs against any release.
STEPWELL_TEST_EXAMPLES and STEPWELL_TEST_SEED widen the search.
"""

import asyncio
import itertools
import json
import os
import random
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest

from stepwell import ConflictError
from tests.support.deployment import until
from tests.support.skill_folders import write

EXAMPLES = int(os.environ.get("STEPWELL_TEST_EXAMPLES", 75))
SEED = int(os.environ.get("STEPWELL_TEST_SEED", 1))
SOURCE = Path(__file__).with_name("programs") / "graph.py"

CALLS = ("effect", "sync effect", "method", "closure", "tool", "tool call")
NESTS = ("task", "subgraph", "unsaved subgraph", "outer tool")
MISHAPS = ("", "", "", "", "", "refused", "lost", "garbled")


class Program:
    def __init__(self, random, *, may_change):
        self._random, self._may_change = random, may_change
        self._names = (f"n{number}" for number in itertools.count())
        self.calls, self.fallbacks, self.questions = [], [], []
        self.changes = False
        self.part = ["sequence", self._part(3), self._question(), self._part(2)]

    def _part(self, depth):
        choices = [self._call] * 3 + [self._fallback, self._question, self._bug]
        choices += [self._nest, self._race] * 4 + [self._sequence] * 3 if depth else []
        choices += [self._unpaid] * 3 if self._may_change else []
        return self._random.choice(choices)(depth - 1)

    def _call(self, _=0, kind=None):
        self.calls.append(name := next(self._names))
        return ["call", kind or self._random.choice(CALLS), name, self._random.choice(MISHAPS)]

    def _fallback(self, _):
        self.fallbacks.append(name := next(self._names))
        return ["fallback", self._random.choice(CALLS), name]

    def _question(self, _=0):
        self.questions.append(name := next(self._names))
        return ["question", self._random.choice(["ask", "interrupt"]), name]

    def _bug(self, _):
        return ["bug", next(self._names)]

    def _nest(self, depth):
        # A name of its own, since two with the same arguments would be the same call.
        inner = ["sequence", self._part(depth), ["label", next(self._names)]]
        return ["nest", self._random.choice(NESTS), inner]

    def _race(self, depth):
        return ["race", *(self._part(depth) for _ in range(self._random.randint(2, 3)))]

    def _sequence(self, depth):
        return ["sequence", *(self._part(depth) for _ in range(self._random.randint(2, 3)))]

    def _unpaid(self, _):
        """A loop over those whom the ledger does not have yet, with a pause in it."""
        self.changes = True
        kind, nest = self._random.choice(CALLS), self._random.choice([None, *NESTS])
        calls = [self._call(kind=kind) for _ in range(3)]
        rounds = [[call[2], ["nest", nest, call] if nest else call] for call in calls]
        return ["unpaid", rounds[0], ["", self._question()], *rounds[1:]]


class Trial:
    """One program's run, with the operator who sees it through."""

    def __init__(self, stack, program, run):
        self.stack, self.program, self.run = stack, program, run
        self.unknown_outcomes, self.retries, self.faults = [], 0, []

    @property
    def ledger(self):
        path, lines = self.stack.cluster.folder / f"ledger-{self.run.id}", defaultdict(list)
        for kind, name, *rest in map(json.loads, path.read_text().splitlines()):
            lines[kind, name] += rest or [True]
        return lines

    async def finish(self):
        (self.stack.cluster.folder / f"ledger-{self.run.id}").touch()
        for _ in range(150):
            self.run = await self.stack.runs.wait(self.run.id)
            if self.run.status == "succeeded":
                return self.faults.extend(self._misdeeds())
            if self.run.status == "failed":
                self.retries += 1
                await self.stack.runs.retry(self.run.id)
            else:
                with suppress(ConflictError):
                    question = self.run.questions[-1]
                    answer = await self._answer(question)
                    await self.stack.runs.resume(self.run.id, answer, question=question.id)
        return self.faults.append(f"it never ends: {self.run.error or self.run.questions}")

    async def _answer(self, question):
        if question.kind != "unknown_outcome":
            return f"yes to {question.value}"
        value = question.value
        self.unknown_outcomes.append(value)
        if not self.program.changes and await self._is_needless(value):
            self.faults.append(f"a needless question: {value['message']:.120}")
        if "new_arguments" in value:  # The ledger has told the program that this one is due.
            return {"action": "retry"}
        names = self.ledger["keyed", value["key"]] or [value["arguments"].get("name")]
        if receipts := self.ledger["acted", names[0]]:
            return {"action": "done", "result": receipts[0]}
        return {"action": "retry"}

    async def _is_needless(self, value):
        """Unless it is about this very call, and the log has no result or refusal of it."""
        events = await self.stack.events(self.run, "effect")
        last = [each.data for each in events if each.data["key"] == value["key"]][-1:]
        is_known = any(
            each["state"] == "done" or "Declined" in each.get("error", "") for each in last
        )
        return is_known or "new_arguments" in value or "told apart" in value["message"]

    async def story(self):
        kinds = ("effect", "question", "answer", "status", "step_failed")
        events = await self.stack.events(self.run, *kinds)
        return [self.program.part, *(f"{each.step} {each.data}"[:300] for each in events)]

    def _misdeeds(self):
        ledger, program = self.ledger, self.program
        ways = [[f"{name}-card", f"{name}-wallet"] for name in program.fallbacks]
        for names in [[name] for name in program.calls] + ways:
            if (times := sum(len(ledger["acted", name]) for name in names)) != 1:
                yield f"{' or '.join(names)} happened {times} times"
            for name in names:
                if set(ledger["got", name]) - set(ledger["acted", name]):
                    yield f"{name} got the result of another call"
        for name in program.questions:
            if set(ledger["heard", name]) != {f"yes to {name}"}:
                yield f"{name} got the answers {set(ledger['heard', name])}"


async def kill_workers(stack, random, times):
    for _ in range(times):
        worker = stack.worker("--concurrency", "64")
        await until(lambda w=worker: w.stderr.count("run taken") > 20, "the worker to be busy")
        await asyncio.sleep(random.uniform(0.3, 1.2))
        worker.kill()
    stack.worker("--concurrency", "64")


async def test_each_call_happens_once_and_gets_its_own_result_or_the_run_asks(own_stack):
    stack, rng = await own_stack(max_deliveries=100), random.Random(SEED)
    skills = []
    for name, manifest in (("by-operator", ""), ("by-policy", "retries = 1")):
        files = {"graph.py": SOURCE.read_text(), "skill.toml": manifest}
        skills.append(await stack.publish_folder(write(stack.folder / name, files)))
    trials = []
    for number in range(EXAMPLES):
        program = Program(rng, may_change=number % 3 == 0)
        run = await stack.runs.submit(rng.choice(skills), {"part": program.part})
        trials.append(Trial(stack, program, run))

    await asyncio.gather(kill_workers(stack, rng, 3), *(trial.finish() for trial in trials))

    if faulty := [trial for trial in trials if trial.faults]:
        shortest = min(faulty, key=lambda trial: len(str(trial.program.part)))
        print(*await shortest.story(), sep="\n")
        pytest.fail(f"{len(faulty)} programs went wrong. In the shortest, {shortest.faults}")
    # Or else the programs have not met what they are for.
    asked = [value for trial in trials for value in trial.unknown_outcomes]
    assert any("new_arguments" in value for value in asked)
    assert any("no result was recorded" in value["message"] for value in asked)
    assert any(trial.retries for trial in trials)
