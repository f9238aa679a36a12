"""Stepwell beside its peers: `make bench`, with options in ARGS.

A run is ten steps that each add one, and every output is checked. In each round the contestants
take turns, in a new order, while the processes of the others are frozen.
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

from bench.peers.contestants import CONTESTANTS
from bench.peers.install import PREFIX
from bench.peers.machine import describe_machine
from bench.peers.plot import draw
from bench.peers.report import print_round, print_summary, ratios_of
from bench.processes import PATIENCE, Processes

SETTLE_SECONDS = 0.3


class Entrant:
    """A contestant whose services and client are running."""

    def __init__(self, name, processes):
        self._name, self._processes = name, processes
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._client = processes.start("client", *CONTESTANTS[name].start(processes), **pipes)

    def warm_up(self, options):
        self._load(1, 0)
        self._load(options.at_once, options.seconds / 2)
        self._processes.freeze()

    def take_turn(self, options):
        self._processes.thaw()
        # Timers and polls that ran out during the freeze are dealt with before anything counts.
        time.sleep(SETTLE_SECONDS)
        self._load(4, SETTLE_SECONDS)
        alone, _ = self._load(1, options.seconds / 2)
        before = self._processes.cpu_seconds()
        together, seconds = self._load(options.at_once, options.seconds)
        spent = self._processes.cpu_seconds() - before
        self._processes.freeze()
        return {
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


def compete(options):
    names = [name for name in CONTESTANTS if name in options.contestants]
    rounds, shuffler = [], random.Random(0)
    with ExitStack() as cleanup:
        entrants = {}
        for name in names:
            print(f"Starting {name}", flush=True)
            entrants[name] = Entrant(name, cleanup.enter_context(Processes()))
            entrants[name].warm_up(options)
        for number in range(1, options.rounds + 1):
            order = shuffler.sample(names, len(names))
            turns = {name: entrants[name].take_turn(options) for name in order}
            rounds.append({name: turns[name] for name in names})
            print_round(number, rounds[-1])
    return rounds


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("it should be more than 0")
        return kind(text)

    return number


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description=__doc__)
    option = parser.add_argument
    option("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    option("--rounds", type=positive(int), default=5)
    option("--seconds", type=positive(float), default=2, help="of load; half that one at a time")
    option("--at-once", type=positive(int), default=32)
    option("--output", type=Path, default=PREFIX, help="the folder for peers.json and peers.svg")
    options = parser.parse_args()
    if not (PREFIX / "installed").exists():
        parser.error("the peers are not installed: run `make bench`")
    options.output.mkdir(parents=True, exist_ok=True)
    machine = describe_machine()
    rounds = compete(options)
    print_summary(machine, rounds)
    results = {"machine": machine, "at_once": options.at_once, "seconds": options.seconds}
    results |= {"rounds": rounds, "ratios": ratios_of(rounds)}
    (options.output / "peers.json").write_text(json.dumps(results, indent=1) + "\n")
    (options.output / "peers.svg").write_text(draw(results))
    print(f"\nWrote peers.json and peers.svg to {options.output}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
