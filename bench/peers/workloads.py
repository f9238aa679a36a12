"""What the contestants are given to do, and which of their figures are compared."""

from functools import partial
from typing import NamedTuple

from bench.peers import contestants
from bench.peers.contestants import Contestant


class Comparison(NamedTuple):
    """Our contestant's figure, divided by the highest among the peers."""

    figure: str
    ours: str
    peers: list[str]
    target: dict[str, float] | None = None


class Workload(NamedTuple):
    description: str
    file: str
    """The name of its results, without a suffix."""
    at_once: int
    seconds: float
    contestants: dict[str, Contestant]
    comparisons: list[Comparison]


def _over_http(skill, client):
    aegra = partial(contestants.aegra, skill, client)
    return {
        "stepwell-http": Contestant(
            "Stepwell", partial(contestants.stepwell_over_http, skill, client), True
        ),
        "aegra": Contestant("Aegra, in one process", partial(aegra, with_redis=False), True),
        "aegra-redis": Contestant("Aegra, Redis workers", partial(aegra, with_redis=True), True),
    }


def _in_memory(client):
    return Contestant("LangGraph, nothing durable", partial(contestants.in_memory, client))


_STEPS = Workload(
    description="Ten steps a run",
    file="peers",
    at_once=32,
    seconds=2,
    contestants={
        "in-memory": _in_memory("in_memory"),
        "stepwell": Contestant("Stepwell, queued", contestants.stepwell),
        "stepwell-2": Contestant(
            "Stepwell, two processes", partial(contestants.stepwell, options=("--processes", "2"))
        ),
        "dbos-queued": Contestant("DBOS, queued", contestants.dbos_queued),
        "dbos-async": Contestant(
            "DBOS, queued, async", partial(contestants.dbos_queued, workflow="async")
        ),
        "dbos-direct": Contestant("DBOS, called directly", contestants.dbos_direct),
        "temporal": Contestant("Temporal, local activities", contestants.temporal),
        **_over_http("steps", "over_http"),
    },
    comparisons=[
        Comparison("runs_a_second", "stepwell", ["dbos-queued"], {"least": 2.5}),
        Comparison("runs_a_second", "stepwell", ["in-memory"], {"least": 0.6}),
        Comparison("median_ms", "stepwell", ["dbos-queued"], {"most": 0.5}),
        Comparison("runs_a_second", "stepwell-http", ["aegra", "aegra-redis"], {"least": 3}),
        Comparison("runs_a_second", "stepwell-2", ["dbos-queued"]),
        Comparison("runs_a_second", "stepwell-2", ["in-memory"]),
        Comparison("runs_a_second", "stepwell", ["dbos-async"]),
        Comparison("median_ms", "stepwell", ["dbos-async"]),
        Comparison("runs_a_second", "stepwell", ["dbos-direct"]),
        Comparison("median_ms", "stepwell", ["dbos-direct"]),
        Comparison("runs_a_second", "stepwell", ["temporal"]),
        Comparison("median_ms", "stepwell", ["temporal"]),
        Comparison("median_ms", "stepwell-http", ["aegra"]),
    ],
)

_AGENT = Workload(
    description="A streamed turn, whose scripted model takes no time",
    file="peers-agent",
    at_once=16,
    seconds=3,
    contestants={
        "in-memory": _in_memory("agent_in_memory"),
        **_over_http("streamed", "agent_over_http"),
    },
    comparisons=[
        Comparison("runs_a_second", "stepwell-http", ["in-memory"], {"least": 0.8}),
        Comparison("runs_a_second", "stepwell-http", ["aegra", "aegra-redis"]),
        Comparison("median_ms", "stepwell-http", ["in-memory"]),
        Comparison("median_ms", "stepwell-http", ["aegra"]),
        Comparison("first_token_ms", "stepwell-http", ["in-memory"]),
        Comparison("first_token_ms", "stepwell-http", ["aegra"]),
    ],
)

WORKLOADS = {"steps": _STEPS, "agent": _AGENT}
