"""`stepwell worker --processes`."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from stepwell.runtime.fleet.queue import Wakeup
from stepwell.telemetry.metrics import combined
from tests.support.deployment import until
from tests.support.monitoring import Page, get, probed_worker
from tests.support.processes import is_alive

HOLDS = """
async def first(state):
    await gate(state["given"])
def second(state): mark("second")
"""


async def test_workers_are_replaced_counted_together_and_drained_together(own_stack):
    stack = await own_stack()
    command = await probed_worker(stack, "--processes", 2, "--concurrency", 1)
    skill = await stack.publish(HOLDS)

    async def hold_both(*gates):
        runs = [await stack.runs.submit(skill, {"given": gate}) for gate in gates]
        return runs, {await stack.marked(gate) for gate in gates}

    async def scrape():
        return Page(await get(f"{command.url}/metrics"))

    runs, pids = await hold_both("a", "b")
    page = await scrape()
    assert len(pids) == page("worker_processes") == page("worker_runs") == 2
    assert (page("worker_concurrency"), page("runs", status="running")) == (2, 2)
    assert len({family.name for family in page.families}) == len(page.families)
    stack.open("a"), stack.open("b")
    await asyncio.gather(*map(stack.wait, runs))
    assert (await scrape())("step_seconds_count") == 4

    os.kill(dead := min(pids), signal.SIGKILL)
    await until(lambda: "is replaced" in command.stderr)
    assert (await scrape())("step_seconds_count") == 4
    assert (await get(f"{command.url}/readyz")).status_code == 200
    runs, later = await hold_both("c", "d")
    page = await scrape()
    assert pids - later == {dead}
    assert (page("worker_restarts_total"), page("worker_concurrency")) == (1, 2)
    assert page("queue_wait_seconds_count") == 4

    # Ctrl-C reaches the process group, and systemd's SIGTERM every process. It is still one stop.
    os.killpg(command.pid, signal.SIGINT)
    await until(lambda: command.stderr.count("worker draining") == 2)
    for pid in later:
        os.kill(pid, signal.SIGTERM)
    assert "draining" in (await get(f"{command.url}/readyz")).text
    stack.open("c")
    await stack.until_status(runs[0], "queued")
    assert (await stack.runs.get(runs[1].id)).status == "running"

    command.send(signal.SIGTERM)
    assert (await asyncio.to_thread(command.wait)).code == 0
    assert not any(map(is_alive, later))
    assert [len(await stack.events(run, "step_finished")) for run in runs] == [1, 0]
    assert (await stack.runs.get(runs[1].id)).status == "queued"


async def test_a_worker_among_several_leaves_most_of_a_burst_and_wakes_another(own_stack):
    stack = await own_stack()
    queue, execute = stack.backend.queue, stack.backend.database.execute
    bell = queue.keys.key("queue", "default", "bell")
    await queue.send([(Wakeup("a", "default"), 20), (Wakeup("b", "default"), 4)])
    taken = []
    while await execute("LPOP", bell) is not None:
        taken.append(len(await queue.receive("default", 32, shares=8)))
    assert (sum(taken[::2]), sum(taken[1::2])) == (13, 11)

    await queue.send([(Wakeup("a", "default"), 1000)])
    assert len(await queue.receive("default", 32, shares=8)) == 32


def log_to_a_pipe(path):
    """A pipe, unlike a file, mixes writes that are longer than 4 KB."""
    with path.open("w") as file:
        reader = subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=file)
    os.dup2(reader.stdin.fileno(), 2)


async def test_long_lines_stay_whole_and_workers_drain_if_the_command_is_killed(own_stack):
    stack = await own_stack()
    log = stack.folder / "log"
    command = stack.worker(
        "--processes", 2, "--concurrency", 1, prepare=partial(log_to_a_pipe, log)
    )
    skill = await stack.publish("""
        import logging
        async def first(state):
            await gate()
            for _ in range(30):
                logging.warning("x" * 200_000)
            await gate("logged")
            logging.warning("still heard")
        def second(state): ...
    """)
    runs = [await stack.runs.submit(skill) for _ in range(2)]
    pids = [await stack.marked("gate", times) for times in (1, 2)]
    stack.open()
    await until(lambda: log.read_text().count('x", "') == 60, "the long lines")
    events = [json.loads(line)["event"] for line in log.read_text().splitlines()]
    assert events.count("x" * 200_000) == 60

    command.kill()
    await until(lambda: log.read_text().count("worker draining") == 2)
    stack.open("logged")
    await until(lambda: not any(map(is_alive, pids)), "the workers to exit")
    assert log.read_text().count("still heard") == 2
    for run in runs:
        assert (await stack.runs.get(run.id)).status == "queued"
        assert len(await stack.events(run, "step_finished")) == 1


def replace_python(script):
    sys.executable = str(script)


@pytest.mark.parametrize(
    ("ending", "starts", "told"),
    [("exit 3", 1, "exited with status 3"), ("kill -9 $$", 3, "was ended by signal 9")],
)
async def test_a_worker_that_cannot_start_ends_the_command(own_stack, ending, starts, told):
    stack = await own_stack()
    script = stack.folder / "python"
    script.write_text(f"#!/bin/sh\necho the cause >&2\n{ending}\n")
    script.chmod(0o700)
    command = stack.worker("--processes", 1, prepare=partial(replace_python, script))
    assert (await asyncio.to_thread(command.wait)).code == 1
    assert command.stderr.count("the cause\n") == starts
    assert told in command.stderr.splitlines()[-1]


def test_counts_add_up_and_the_longest_block_stands_for_all():
    def of_a_process(value):
        tokens = CounterMetricFamily("tokens", "", labels=["model"])
        tokens.add_metric(["shared"], value)
        tokens.add_metric([f"own {value}"], value)
        return [tokens, GaugeMetricFamily("stepwell_worker_blocked_seconds", "", value)]

    tokens, blocked = combined([*of_a_process(5), *of_a_process(2)])
    counts = {sample.labels["model"]: sample.value for sample in tokens.samples}
    assert counts == {"shared": 7, "own 5": 5, "own 2": 2}
    assert [sample.value for sample in blocked.samples] == [5]
