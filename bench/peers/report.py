"""Figures as text. Times drift, so each ratio is taken within one round."""

import statistics

from bench.load import against
from bench.peers.contestants import CONTESTANTS

FIGURES = {"runs_a_second": "throughput", "median_ms": "latency"}
# A figure, our contestant, the peers whose highest figure it is divided by, and the target.
COMPARISONS = [
    ("runs_a_second", "stepwell", ["dbos-queued"], {"least": 2.5}),
    ("runs_a_second", "stepwell", ["in-memory"], {"least": 0.5}),
    ("median_ms", "stepwell", ["dbos-queued"], {"most": 0.5}),
    ("runs_a_second", "stepwell-http", ["aegra", "aegra-redis"], {"least": 3}),
    ("runs_a_second", "stepwell", ["dbos-async"], None),
    ("median_ms", "stepwell", ["dbos-async"], None),
    ("runs_a_second", "stepwell", ["dbos-direct"], None),
    ("median_ms", "stepwell", ["dbos-direct"], None),
    ("runs_a_second", "stepwell", ["temporal"], None),
    ("median_ms", "stepwell", ["temporal"], None),
    ("median_ms", "stepwell-http", ["aegra"], None),
]


def ratios_of(rounds):
    ratios = []
    for figure, ours, peers, target in COMPARISONS:
        peers = [peer for peer in peers if peer in rounds[0]]
        if peers and ours in rounds[0]:
            each = [one[ours][figure] / max(one[peer][figure] for peer in peers) for one in rounds]
            versus = peers[0] if len(peers) == 1 else f"the better of {' and '.join(peers)}"
            name = f"{FIGURES[figure]}, {ours} / {versus}"
            ratios.append({"name": name, "rounds": each, "target": target})
    return ratios


def spread(values, digits):
    middle, least, most = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({least:.{digits}f} to {most:.{digits}f})"


def print_round(number, turns):
    print(f"\nRound {number}")
    for name, turn in turns.items():
        print(f"  {name:14} {turn['median_ms']:7.1f} ms {turn['runs_a_second']:7.1f} a second")
    for ratio in ratios_of([turns]):
        if ratio["target"]:
            print(f"  {ratio['rounds'][0]:5.2f}  {ratio['name']}")
    print(end="", flush=True)


def print_summary(machine, rounds):
    print(f"\n{', '.join(f'{name} {value}' for name, value in machine.items())}")
    print(f"\nThe median of {len(rounds)} rounds, with the least and the most")
    print(f"{'':14} {'ms, one at a time':28} {'runs a second':24} CPU ms a run, under load")
    for name in CONTESTANTS:
        if turns := [one[name] for one in rounds if name in one]:
            latency = spread([turn["median_ms"] for turn in turns], 1)
            throughput = spread([turn["runs_a_second"] for turn in turns], 1)
            print(f"{name:14} {latency:28} {throughput:24} {_cpu_by_role(turns)}")
    print()
    for ratio in ratios_of(rounds):
        middle, target = statistics.median(ratio["rounds"]), ratio["target"]
        verdict = against(middle, **target) if target else ""
        print(f"{spread(ratio['rounds'], 2):22} {ratio['name']} {verdict}")


def _cpu_by_role(turns):
    spent = [turn["cpu_ms_a_run"] for turn in turns]
    medians = {role: statistics.median(each.get(role, 0) for each in spent) for role in spent[0]}
    return ", ".join(f"{role} {value:.1f}" for role, value in medians.items())
