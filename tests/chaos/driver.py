"""A workload on real processes, under seeded faults, and the verdict on it."""

import asyncio
import math
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from random import Random

from tests.chaos import archive, bank, checks, launchers, revisits, trips, witness
from tests.chaos.faults import Fault, Saboteur, plan
from tests.chaos.ledger import Ledger
from tests.chaos.workload import STEPS, Workload, caller_of, random_jobs
from tests.support.deployment import PATIENCE, Cluster, tenant_of
from tests.support.memory_service import MemoryService
from tests.support.redis_server import RedisServer

SETTINGS = {"lease_seconds": 2, "outage_seconds": 5 * PATIENCE, "archive_after_seconds": 1}
_FAULTS_AT_ONCE = 2
_SECOND_CHANCES = 3
_CAUSES = {
    "takeovers": Fault("kill", "effect that has acted", 0, 0),
    "unknown outcomes": Fault("kill", "effect that has acted", 0, 0),
    "agent tools cut off": Fault("kill", "tool that has acted", 0, 0),
    "undos cut off": Fault("kill", "undo that has acted", 0, 0),
    "model replies replayed": Fault("kill", "reply", 0, 0),
    "writes tried by zombies": Fault("freeze", "effect yet to act", 0, 0),
    "moves cut off": Fault("kill", "move", 0, 0),
    "moves that met an outage": Fault("unmount", "any", 0, 0),
}
"""For each kind of evidence, a fault that gives it. A job of every step gives the others."""


@dataclass(frozen=True)
class Report:
    figures: dict[str, object]
    violations: dict[str, list[str]]

    def __str__(self):
        lines = [f"{name:38} {figure}" for name, figure in self.figures.items()]
        for promise, faults in self.violations.items():
            lines += [f"BROKEN ({len(faults)}): {promise}", *(f"  {f:.300}" for f in faults[:3])]
        return "\n".join([*lines, "FAILED" if self.violations else "PASSED"])


async def drive(folder, *, runs, faults, seed, share, without=None, **settings):
    """The seed fixes the jobs and the faults. Where exactly each lands is up to the clock."""
    started = time.monotonic()
    jobs, planned = random_jobs(Random(seed), share), plan(Random(seed), faults)
    async with AsyncExitStack() as cleanup:
        durable = ("--appendonly", "yes", "--appendfsync", "always")
        redis = cleanup.enter_context(RedisServer(folder, *durable))
        memory = cleanup.enter_context(MemoryService(folder / "memory", STEPWELL_LOG_LEVEL="error"))
        mount = archive.Mount(folder)
        urls = {"redis_url": redis.url, "memory_url": memory.url, "blob_url": mount.url}
        cluster = Cluster(folder, **urls | SETTINGS | settings)
        cleanup.callback(cluster.close)
        workload = Workload(await cleanup.enter_async_context(tenant_of(cluster)), Ledger(folder))
        await cleanup.enter_async_context(bank.serving(folder, workload.ledger))
        await workload.prepare()
        undone, later = trips.Trips(workload), revisits.Revisits(workload, Random(seed))

        async def submit(count=1):
            await undone.submit()
            for _ in range(count):
                await workload.submit(next(jobs))

        async def revisit():
            await later.submit_failing(next(jobs))
            await later.submit_later(next(jobs))
            await later.fork()

        launcher = partial(launchers.watched, without)
        saboteur = Saboteur(workload, redis, memory, mount, launcher, submit)

        async def submit_batch():
            await revisit()
            await submit(math.ceil(runs / faults) - 2)  # A revisit takes two jobs.

        async def strike_in_turn(turns):
            for give_work, fault in turns:
                await give_work()
                await saboteur.strike(fault)

        async with asyncio.TaskGroup() as group:
            people = workload.keep_answering, undone.keep_attending, later.keep_attending
            attending = [group.create_task(attend()) for attend in people]
            in_undos = [Fault("kill", at, 0, 0) for at in trips.MOMENTS * math.ceil(faults / 11)]
            turns = chain(zip(repeat(submit_batch), planned), zip(repeat(undone.submit), in_undos))
            await asyncio.gather(*(strike_in_turn(turns) for _ in range(_FAULTS_AT_ONCE)))
            planned += in_undos
            await _until_quiet(workload, later)
            # A fault can miss by chance, and that must not read as a broken promise.
            for _ in range(_SECOND_CHANCES):
                recent = await workload.stack.runs.list(outputs=False)
                _, reasons = await archive.read_events(workload.stack, workload.ledger, recent)
                evidence = await _evidence(workload, undone, later, saboteur, reasons)
                if all(evidence.values()):
                    break
                for name in (name for name, count in evidence.items() if not count):
                    await revisit()
                    await undone.submit()
                    await workload.submit(replace(next(jobs), steps=STEPS))
                    if name in _CAUSES:
                        planned.append(_CAUSES[name])
                        await saboteur.strike(planned[-1])
                await _until_quiet(workload, later)
            for task in attending:
                task.cancel()

        report = await _report(workload, undone, later, saboteur, mount, planned)
    report.figures["seconds"] = round(time.monotonic() - started)
    return report


async def _until_quiet(workload, later):
    """Until all runs have ended, or none has been taken though it is long overdue."""
    deliveries, deadline = None, math.inf
    while not (later.have_ended and await workload.has_ended()) and time.monotonic() < deadline:
        if deliveries != (deliveries := sum(map(len, workload.ledger.by_name("took").values()))):
            deadline = time.monotonic() + PATIENCE
        await asyncio.sleep(0.2)


def _zombies_writes(testimony, saboteur):
    return Counter(each["script"] for each in testimony.tried if each["pid"] in saboteur.frozen)


async def _evidence(workload, undone, later, saboteur, reasons):
    """How often each thing happened that the promises are about. None may be zero."""
    ledger, losses = workload.ledger, _losses(workload)
    testimony = await witness.testimony(workload.stack)
    asked = Counter(caller_of(doubt["arguments"]["name"]) for doubt in workload.doubts.values())
    return {
        "takeovers": reasons["worker lost"],
        "unknown outcomes": workload.unknown_outcomes.total(),
        "agent tools cut off": asked["tool"],
        "undos cut off": len(undone.asked),
        "model replies replayed": sum(
            count - 1
            for lines in ledger.by_name("received").values()
            for count in Counter(line.value for line in lines).values()
        ),
        "replies lost before acting": sum(n for of, n in losses.items() if "before" in of),
        "replies lost after acting": sum(n for of, n in losses.items() if "after" in of),
        "writes witnessed": testimony.writes.total(),
        "writes tried by zombies": _zombies_writes(testimony, saboteur).total(),
        "moves cut off": saboteur.moments["move"],
        "moves that met an outage": len(ledger.lines("unavailable", "move")),
        **{kind: later.counts[kind] for kind in revisits.KINDS},
    }


async def _violations(workload, undone, mount):
    """All is read back from the archive, and then erased. Also counts the reasons in events."""
    stack, runs = workload.stack, await workload.all_runs()
    found = {archive.MOVES: await archive.left_in_redis(stack)}
    found |= await checks.violations(workload)
    found[trips.PROMISE] = await undone.violations()
    found[archive.EVENTS], reasons = await archive.read_events(stack, workload.ledger, runs)
    found[archive.STATE] = await archive.wrong_threads(workload)
    if not any(found.values()):  # Or the data is needed to find the cause.
        found[archive.ERASURE] = await archive.left_by_erasing(stack, mount, runs)
    return {promise: faults for promise, faults in found.items() if faults}, reasons


async def _report(workload, undone, later, saboteur, mount, planned):
    ledger, runs = workload.ledger, await workload.runs()
    violations, reasons = await _violations(workload, undone, mount)
    testimony = await witness.testimony(workload.stack)
    keyed = ledger.by_name("keyed").values()
    acts = Counter(map(caller_of, ledger.by_name("acted")))
    evidence = await _evidence(workload, undone, later, saboteur, reasons)
    if missing := [f"no {name}" for name, count in evidence.items() if not count]:
        violations["the faults land on work in flight"] = missing
    if unseen := [script for script in witness.SCRIPTS if not testimony.writes[script]]:
        violations["the witness sees every kind of write"] = unseen
    saboteur.check_survivors()
    if saboteur.bad_exits:
        violations["a worker exits only when told to, and cleanly"] = saboteur.bad_exits
    figures = {
        "runs": len(workload.jobs),
        "child runs": sum(run.parent is not None for run in runs),
        "threads": len({job.thread for job in workload.jobs.values()}),
        "faults": f"{len(planned)} {dict(Counter(fault.kind for fault in planned))}",
        "plain effects": acts["effect"],
        "agent tools": acts["tool"],
        "runs undone": len(undone.fates),
        "undos": acts["undo"],
        "approvals": len(ledger.by_name("approved")),
        "model replies": len(replies := ledger.by_name("replied")),
        "cut off before they were recorded": sum(len(lines) - 1 for lines in replies.values()),
        "idempotent effects called again": sum(len(calls) > 1 for calls in keyed),
        "memories": sum("remember" in job.steps for job in workload.jobs.values()),
        "signals": 3 * sum("signal" in job.steps for job in workload.jobs.values()),
        "runs with files": sum("file" in job.steps for job in workload.jobs.values()),
        "runs with a large value": sum("scan" in job.steps for job in workload.jobs.values()),
        "moves": sum(
            len(calls) for of, calls in ledger.by_name("called").items() if caller_of(of) == "move"
        ),
        **later.counts,
        "runs handed over on SIGTERM": reasons["handed back"],
        **evidence,
        "writes tried by zombies, by script": dict(_zombies_writes(testimony, saboteur)),
        "unknown outcomes, by answer": dict(workload.unknown_outcomes),
        "lost replies, by kind": dict(sorted(_losses(workload).items())),
    }
    return Report(figures, violations)


def _losses(workload):
    """Those that the bank caused, and that a step met as an error and asked about."""
    met = {doubt["arguments"]["name"] for doubt in workload.doubts.values() if "cause" in doubt}
    fates = (line.value for name in met for line in workload.ledger.lines("requested", name))
    return Counter(fate for fate in fates if fate.startswith(bank.LOSSES))
