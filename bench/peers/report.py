"""Figures as text. Times drift, so each ratio is taken within one round."""

import statistics

from bench.load import against

FIGURES = {
    "runs_a_second": "throughput",
    "median_ms": "latency",
    "first_token_ms": "time to the first token",
}
COLUMNS = {
    "median_ms": "ms, one at a time",
    "runs_a_second": "runs a second",
    "first_token_ms": "ms to the first token",
    "first_token_ms_under_load": "the same, under load",
}


def ratios_of(workload, rounds):
    ratios = []
    for figure, ours, peers, target in workload.comparisons:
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


def print_round(workload, number, turns):
    print(f"\nRound {number}")
    for name, turn in turns.items():
        print(f"  {name:14} {turn['median_ms']:7.1f} ms {turn['runs_a_second']:7.1f} a second")
    for ratio in ratios_of(workload, [turns]):
        if ratio["target"]:
            print(f"  {ratio['rounds'][0]:5.2f}  {ratio['name']}")
    print(end="", flush=True)


def print_summary(workload, machine, rounds):
    print(f"\n{', '.join(f'{name} {value}' for name, value in machine.items())}")
    print(f"\n{workload.description}")
    print(f"The median of {len(rounds)} rounds, with the least and the most")
    figures = [figure for figure in COLUMNS if figure in next(iter(rounds[0].values()))]
    print(f"{'':14}", *(f"{COLUMNS[figure]:26}" for figure in figures), "CPU ms a run, under load")
    for name in rounds[0]:
        turns = [one[name] for one in rounds]
        cells = (f"{spread([turn[figure] for turn in turns], 1):26}" for figure in figures)
        print(f"{name:14}", *cells, _cpu_by_role(turns))
    print()
    for ratio in ratios_of(workload, rounds):
        middle, target = statistics.median(ratio["rounds"]), ratio["target"]
        verdict = against(middle, **target) if target else ""
        print(f"{spread(ratio['rounds'], 2):22} {ratio['name']} {verdict}")


def _cpu_by_role(turns):
    spent = [turn["cpu_ms_a_run"] for turn in turns]
    medians = {role: statistics.median(each.get(role, 0) for each in spent) for role in spent[0]}
    return ", ".join(f"{role} {value:.1f}" for role, value in medians.items())
