"""Holding what Stepwell reports against the ledger. Each check gives its violations."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos import witness
from tests.chaos.workload import answer_to


async def violations(workload):
    """By promise, and only the promises that were broken."""
    runs = {run.id: run for run in await workload.runs()}
    ledger, threads = workload.ledger, defaultdict(dict)
    for run, job in workload.jobs.items():
        threads[job.thread][run] = job
    found = {
        "every run ends with the right output": [
            fault for jobs in threads.values() for fault in _wrong_outputs(jobs, runs, ledger)
        ],
        "each run and each child is made once": _wrong_runs(workload.jobs, runs),
        "no plain effect runs twice": [
            f"{name} ran {len(acts)} times"
            for name, acts in ledger.by_name("acted").items()
            if len(acts) > 1
        ],
        "an idempotent effect has one key of its own": _wrong_keys(ledger),
        "no fenced write lands": [
            f"{write['script']} by process {write['pid']} on {write['run']}"
            for write in (await witness.testimony(workload.stack)).landed
        ],
        "a thread's runs go in order": [
            fault for jobs in threads.values() for fault in _overlaps(jobs.values(), ledger)
        ],
        "each memory is written once": [
            fault
            for user, jobs in threads.items()
            for fault in await _wrong_memories(workload.stack.app, user, jobs)
        ],
    }
    return {promise: faults for promise, faults in found.items() if faults}


def _wrong_outputs(jobs, runs, ledger):
    expected = {"jobs": [], "log": []}
    for id, job in jobs.items():
        expected["jobs"].append(job.name)
        expected["log"] += [
            [name, _value(ledger, kind, name)] for name, kind in job.entries.items()
        ]
        run = runs.get(id)
        if run is None:
            yield f"{job.name} is lost"
        elif run.status != "succeeded":
            yield f"{job.name} ({id}) is {run.status}: {run.error or run.waiting_on}"
        elif run.output != expected:
            yield f"{job.name} ({id}) gave {run.output}, not {expected}"


def _value(ledger, kind, name):
    if kind == "asked":
        return answer_to(name)
    lines = ledger.lines(kind, name)
    return lines[0].value if lines else "(it never ran)"


def _wrong_runs(jobs, runs):
    expected = Counter({id: 2 for id, job in jobs.items() if "child" in job.steps})
    expected[None] = len(jobs)
    made = Counter(run.parent for run in runs.values())
    return [
        f"{parent or 'the client'} made {made[parent]} runs, not {expected[parent]}"
        for parent in made.keys() | expected.keys()
        if made[parent] != expected[parent]
    ]


def _wrong_keys(ledger):
    pairs = {(line.name, line.value) for of in ledger.by_name("keyed").values() for line in of}
    uses = Counter(part for pair in pairs for part in pair)
    return [f"{name} had the key {key}" for name, key in pairs if uses[name] + uses[key] > 2]


def _overlaps(jobs, ledger):
    def first_acts(job):
        lines = (ledger.lines(kind, name) for name, kind in job.entries.items())
        return [of[0].position for of in lines if of]

    for earlier, later in pairwise(jobs):
        if max(first_acts(earlier), default=0) > min(first_acts(later), default=float("inf")):
            yield f"{later.name} acted before {earlier.name} had ended"


async def _wrong_memories(app, user, jobs):
    expected = [f"Order {job.name} was charged" for job in jobs.values() if "remember" in job.steps]
    kept = [memory.text for memory in await app.memory.history(user=user)] if expected else []
    return [] if kept == expected else [f"{user} has {kept}, not {expected}"]
