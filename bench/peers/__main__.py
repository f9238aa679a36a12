"""Stepwell beside its peers: `make bench`, with options in ARGS.

In the workload `steps`, a run is ten steps that each add one, and every output is checked. In
`agent`, it is a turn that streams three replies of 200 tokens and calls two tools. Its model is
scripted and takes no time, and every token is checked to arrive once and in order. In each round
the contestants take turns, in a new order, while the processes of the others are frozen.
"""

import argparse
import json
import random
import select
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from bench.peers.install import PREFIX
from bench.peers.machine import describe_machine
from bench.peers.plot import draw
from bench.peers.report import print_round, print_summary, ratios_of
from bench.peers.workloads import WORKLOADS
from bench.processes import PATIENCE, Processes

SETTLE_SECONDS = 0.3


class Entrant:
    """A contestant whose services and client are running."""

    def __init__(self, name, contestant, processes):
        self._name, self._processes = name, processes
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._client = processes.start("client", *contestant.start(processes), **pipes)

    def warm_up(self, workload):
        self._load(1, 0)
        self._load(workload.at_once, workload.seconds / 2)
        self._processes.freeze()

    def take_turn(self, workload):
        self._processes.thaw()
        # Timers and polls that ran out during the freeze are dealt with before anything counts.
        time.sleep(SETTLE_SECONDS)
        self._load(4, SETTLE_SECONDS)
        alone, _, first_alone = self._load(1, workload.seconds / 2)
        before = self._processes.cpu_seconds()
        together, seconds, first_together = self._load(workload.at_once, workload.seconds)
        spent = self._processes.cpu_seconds() - before
        self._processes.freeze()
        first_tokens = {"first_token_ms": first_alone, "first_token_ms_under_load": first_together}
        return {
            **{name: statistics.median(all) * 1000 for name, all in first_tokens.items() if all},
            "median_ms": statistics.median(alone) * 1000,
            "runs_a_second": len(together) / seconds,
            "cpu_ms_a_run": {role: cpu * 1000 / len(together) for role, cpu in spent.items()},
            "runs": {"alone": len(alone), "together": len(together)},
        }

    def _load(self, at_once, seconds):
        print(json.dumps({"at_once": at_once, "seconds": seconds}), file=self._client.stdin)
        self._client.stdin.flush()
        answered, _, _ = select.select([self._client.stdout], [], [], seconds + PATIENCE)
        if not (line := answered and self._client.stdout.readline()):
            raise self._processes.failure(f"a run on {self._name} failed")
        return json.loads(line)


def compete(workload, count):
    names, rounds, shuffler = list(workload.contestants), [], random.Random(0)
    with ExitStack() as cleanup:
        entrants = {}
        for name, contestant in workload.contestants.items():
            print(f"Starting {name}", flush=True)
            entrants[name] = Entrant(name, contestant, cleanup.enter_context(Processes()))
            entrants[name].warm_up(workload)
        for number in range(1, count + 1):
            order = shuffler.sample(names, len(names))
            turns = {name: entrants[name].take_turn(workload) for name in order}
            rounds.append({name: turns[name] for name in names})
            print_round(workload, number, rounds[-1])
    return rounds


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("it should be more than 0")
        return kind(text)

    return number


def as_asked(workload, options):
    wanted = options.contestants or workload.contestants
    return workload._replace(
        contestants={name: each for name, each in workload.contestants.items() if name in wanted},
        at_once=options.at_once or workload.at_once,
        seconds=options.seconds or workload.seconds,
    )


def measure(name, workload, options):
    machine = describe_machine()
    rounds = compete(workload, options.rounds)
    print_summary(workload, machine, rounds)
    results = {"workload": name, "machine": machine}
    results |= {"at_once": workload.at_once, "seconds": workload.seconds}
    results |= {"rounds": rounds, "ratios": ratios_of(workload, rounds)}
    path = options.output / workload.file
    path.with_suffix(".json").write_text(json.dumps(results, indent=1) + "\n")
    path.with_suffix(".svg").write_text(draw(results))
    print(f"\nWrote {path}.json and {path}.svg\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=__doc__)
    names = dict.fromkeys(name for each in WORKLOADS.values() for name in each.contestants)
    option = parser.add_argument
    option("--workload", choices=WORKLOADS, help="without it, each in turn")
    option("--contestants", nargs="+", choices=names)
    option("--rounds", type=positive(int), default=5)
    option("--seconds", type=positive(float), help="of load; half that one at a time")
    option("--at-once", type=positive(int))
    option("--output", type=Path, default=PREFIX, help="the folder for the results and the plots")
    options = parser.parse_args()
    if not (PREFIX / "installed").exists():
        parser.error("the peers are not installed: run `make bench`")
    asked = [options.workload] if options.workload else WORKLOADS
    workloads = {name: as_asked(WORKLOADS[name], options) for name in asked}
    if not any(workload.contestants for workload in workloads.values()):
        known = ", ".join(WORKLOADS[options.workload].contestants)
        parser.error(f"the contestants of the workload {options.workload} are {known}")
    options.output.mkdir(parents=True, exist_ok=True)
    for name, workload in workloads.items():
        if workload.contestants:
            measure(name, workload, options)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
