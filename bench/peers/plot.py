"""The plot for the docs. `python -m bench.peers.plot peers.json` draws saved results again."""

import json
import statistics
import sys
from pathlib import Path

import jinja2

from bench.peers.workloads import WORKLOADS

GROUPS = {False: "With each one's own client", True: "Over HTTP, with LangGraph's SDK"}
BAR_WIDTH = 220
# A latency that is this many times the next longest is cut short, or it would flatten the others.
OUTLIER = 3


def _bars(rounds, figure):
    values = {name: [one[name][figure] for one in rounds] for name in rounds[0]}
    *others, longest = sorted(max(each) for each in values.values())
    is_outlier = figure == "median_ms" and others and longest > OUTLIER * others[-1]
    full = others[-1] * 1.15 if is_outlier else longest

    def width(value):
        return round(min(value / full, 1) * BAR_WIDTH, 1)

    return {
        name: {
            "text": f"{middle:,.{0 if middle >= 20 else 1}f}",
            "width": width(middle),
            "least": width(min(each)),
            "most": width(max(each)),
            "is_cut": middle > full,
        }
        for name, each in values.items()
        for middle in [statistics.median(each)]
    }


def draw(results):
    rounds, workload = results["rounds"], WORKLOADS[results["workload"]]
    contestants = workload.contestants
    panels = [_bars(rounds, figure) for figure in ("runs_a_second", "median_ms")]
    rows = []
    for over_http, heading in GROUPS.items():
        names = [name for name in rounds[0] if contestants[name].over_http == over_http]
        rows += [{"heading": heading}] if names else []
        rows += [
            {
                "name": name,
                "label": contestants[name].label,
                "bars": [bars[name] for bars in panels],
            }
            for name in names
        ]
    source = Path(__file__).with_name("plot.svg.jinja").read_text()
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return template.render(results, rows=rows, description=workload.description) + "\n"


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())), end="")
