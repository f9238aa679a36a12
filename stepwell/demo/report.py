"""What the demo found: its checks, and what came from where."""

import signal
from collections import Counter
from collections.abc import Iterator
from subprocess import Popen
from typing import Any

from pydantic import computed_field

from stepwell.demo.shop import Shop
from stepwell.runtime.records import Record, Run
from stepwell.runtime.runs.trace import Trace
from stepwell.skills.reading.names import short


class Check(Record):
    claim: str
    ok: bool
    found: str


class Report(Record):
    run: Run
    answered_by: str | None
    changes: list[str]
    """The shop's own record of what it was asked to do."""
    sources: dict[str, str]
    """What state, memory, knowledge and the skill each gave."""
    checks: list[Check]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)


def make_report(trace: Trace, shop: Shop, workers: list[Popen[bytes]]) -> Report:
    answer = trace.answers[0] if trace.answers else None
    changes = [" ".join(change) for change in shop.changes()]
    if answer and not answer.value:
        checks = [_outcome(trace.run, "declined"), _none("The shop was not changed", changes)]
    else:
        checks = list(_rollback_checks(trace, shop, changes, workers))
    return Report(
        run=trace.run,
        answered_by=answer.by if answer else None,
        changes=changes,
        sources=_sources(trace),
        checks=checks,
    )


def _rollback_checks(
    trace: Trace, shop: Shop, changes: list[str], workers: list[Popen[bytes]]
) -> Iterator[Check]:
    yield _outcome(trace.run, "rolled back")
    errors = [f"{name}: {it['error']}" for name, it in shop.health().items() if it["error"]]
    yield _none("Every instance is healthy", errors)
    status = workers[0].returncode
    yield Check(
        claim="A second worker took over from the killed one",
        ok=status == -signal.SIGKILL and trace.takeovers > 0,
        found=f"exit status {status}, takeovers {trace.takeovers}",
    )
    finished = [(step.name, step.task) for step in trace.steps if step.status == "finished"]
    yield _none("No finished step ran again", [name for name, _ in _repeats(finished)])
    yield _none("By the shop's own records, nothing was done twice", _repeats(changes))


def _outcome(run: Run, wanted: str) -> Check:
    output = run.output or {}
    found = run.error or output.get("summary") or run.status
    return Check(
        claim=f"The run ended as {wanted!r}", ok=output.get("outcome") == wanted, found=found
    )


def _none(claim: str, faults: list[str]) -> Check:
    return Check(claim=claim, ok=not faults, found="; ".join(faults))


def _repeats(items: list[Any]) -> list[Any]:
    return [item for item, count in Counter(items).items() if count > 1]


def _sources(trace: Trace) -> dict[str, str]:
    updates = {step.name: step.update for step in trace.steps if step.status == "finished"}
    if "target" not in (plan := updates.get("plan") or {}):
        return {}
    steps = sum(step.status == "finished" for step in trace.steps)
    calls = [effect for step in trace.steps for effect in step.effects]
    effects = len({call["key"] for call in calls if call["state"] in ("done", "replayed")})
    pace = "one instance first" if len(plan["stages"]) > 1 else "all at once"
    schema = "may" if plan["may_roll_schema_back"] else "may not"
    skill = f"{trace.run.skill} {short(trace.run.version)}"
    return {
        "state": f"How far the run had got: {steps} steps and {effects} effects, kept in Redis.",
        "memory": f"How this operator likes a rollback: {pace}.",
        "knowledge": f"That {plan['target']} is good, and that the schema {schema} be rolled back.",
        "skill": f"The procedure and its known fix: {skill}.",
    }
