"""Holding what Stepwell reports against the ledger. Each check gives its violations."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos import signals, witness
from tests.chaos.workload import answer_to


async def violations(workload):
    """By promise, and only the promises that were broken."""
    runs = {run.id: run for run in await workload.runs(outputs=True)}
    ledger, threads = workload.ledger, defaultdict(dict)
    for run, job in workload.jobs.items():
        threads[job.thread][run] = job
    found = {
        "every run ends with the right output": [
            fault for jobs in threads.values() for fault in _wrong_outputs(jobs, runs, ledger)
        ],
        "a fork ends as the run that it was taken from": [
            f"{fork} is {runs[fork].status}: {runs[fork].error or runs[fork].output}"
            for fork, source in workload.forks.items()
            if runs[fork].output != runs[source].output
        ],
        "each run and each child is made once": _wrong_runs(workload.jobs, workload.forks, runs),
        "no plain effect or tool runs twice": [
            f"{name} ran {len(acts)} times"
            for name, acts in ledger.by_name("acted").items()
            if len(acts) > 1
        ],
        "a guarded tool runs only once it is approved": list(_unapproved(ledger)),
        "a model is not asked again for a reply that it has given": list(_asked_again(ledger)),
        "only a call that was cut off or lost is asked about": [
            doubt["message"] for doubt in workload.doubts.values() if _is_needless(doubt)
        ],
        "an idempotent effect has one key of its own": _wrong_keys(ledger),
        "no fenced write lands": [
            f"{write['script']} by process {write['pid']} on {write['run']}"
            for write in (await witness.testimony(workload.stack)).landed
        ],
        "a thread's runs go in order": [
            fault for jobs in threads.values() for fault in _overlaps(jobs.values(), ledger)
        ],
        signals.PROMISE: await signals.violations(workload.stack.app, workload.jobs),
        "each memory is written once": [
            fault
            for user, jobs in threads.items()
            for fault in await _wrong_memories(workload.stack.app, user, jobs)
        ],
    }
    return {promise: faults for promise, faults in found.items() if faults}


def outputs(jobs, ledger):
    """The right one for each of a thread's jobs."""
    found, names, log = [], [], []
    for job in jobs:
        names = [*names, job.name]
        log = log + [[name, _value(ledger, kind, name)] for name, kind in job.entries.items()]
        found.append({"jobs": names, "log": log})
    return found


def _wrong_outputs(jobs, runs, ledger):
    for (id, job), expected in zip(jobs.items(), outputs(jobs.values(), ledger), strict=True):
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
    if kind == "rejected":
        return kind
    lines = _received(ledger, name) if kind == "received" else ledger.lines(kind, name)
    return lines[0].value if lines else "(it never ran)"


def _received(ledger, name):
    """Without what a worker got after it had been told that the run was no longer its own."""
    return [
        line
        for line in ledger.lines("received", name)
        if all(fence.position > line.position for fence in ledger.lines("fenced", line.delivery))
    ]


def _asked_again(ledger):
    """A zombie may still ask, so only the deliveries that began later count."""
    began = {line.value: line.position for of in ledger.by_name("took").values() for line in of}
    for name, replies in ledger.by_name("replied").items():
        for first in _received(ledger, name)[:1]:
            if any(began.get(line.delivery, line.position) > first.position for line in replies):
                yield f"{name} was given {len(replies)} times"


def _unapproved(ledger):
    for name, acts in ledger.by_name("acted").items():
        is_approved = any(
            line.position < acts[0].position for line in ledger.lines("approved", name)
        )
        if name.endswith(("/tool-refund", "/tool-goodwill")) and not is_approved:
            yield f"{name} acted with no approval"


def _is_needless(doubt):
    """Every replay makes the same calls, and only the bank loses a reply."""
    return "new_arguments" in doubt or ("cause" in doubt and doubt["effect"] != "transfer")


def _wrong_runs(jobs, forks, runs):
    expected = Counter({id: job.children for id, job in jobs.items()})
    expected[None] = len(jobs) + len(forks)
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
