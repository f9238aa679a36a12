"""How `stepwell skills check` grows with the library.

    python bench/check_scale.py [--skills 1000]

The skills are generated: 4 KB of instructions and a reference each, and in the second library a
graph as well, which is imported and compiled. Times are of the whole command, on the clock and on
the processor: on a busy machine only the second means much.
"""

import argparse
import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GRAPH = """
from typing import TypedDict
from langgraph.graph import START, StateGraph

class State(TypedDict):
    order: str
    lines: list[int]

graph = StateGraph(State).add_node("step", lambda state: {}).add_edge(START, "step")
"""


def write_library(root, count, with_graphs):
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=7)) for _ in range(3000)]

    def phrase(length):
        return " ".join(draw.choices(words, k=length))

    for number in range(count):
        skill = root / f"skill-{number}"
        (skill / "references").mkdir(parents=True)
        steps = "\n".join(f"{step}. Check {phrase(12)}." for step in range(1, 40))
        (skill / "SKILL.md").write_text(
            f"---\nname: {skill.name}\ndescription: Use when {phrase(20)}.\n---\n{steps}\n"
            "If a step fails, read [the notes](references/notes.md).\n"
        )
        (skill / "references/notes.md").write_text(phrase(500))
        if with_graphs:
            (skill / "graph.py").write_text(GRAPH)


def processor_seconds():
    times = os.times()
    return times.children_user + times.children_system


def seconds_to_check(count, with_graphs):
    with tempfile.TemporaryDirectory() as root:
        write_library(Path(root), count, with_graphs)
        start, used = time.perf_counter(), processor_seconds()
        command = [sys.executable, "-m", "stepwell", "skills", "check", root, "--json"]
        reports = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        assert len(reports) == count
        return time.perf_counter() - start, processor_seconds() - used


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skills", type=int, default=1000)
    count = parser.parse_args().skills
    for label, with_graphs in (("SKILL.md only", False), ("with graph.py", True)):
        one, many = seconds_to_check(1, with_graphs), seconds_to_check(count, with_graphs)
        for kind, few, full in zip(("clock", "processor"), one, many, strict=True):
            print(
                f"{label}, {kind}: 1 in {few:.1f} s, {count:,} in {full:.1f} s ({full / few:.1f}x)"
            )
