"""What a turn of a long conversation costs a worker: `python -m bench.long_turn`.

One worker fills some threads with messages of 1 KB, and stops. A second one then takes a turn on
each thread, which it has never seen, and further turns on the last. After each of its turns, this
process takes the same turn with LangGraph's `InMemorySaver`. Figures are medians of CPU time.
"""

import argparse
import asyncio
import importlib
import secrets
import statistics
import time

import psutil
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from bench.deployment import Deployment, in_memory
from bench.load import against, output_of
from bench.processes import Processes

SKILLS = {"chat": "add_messages", "agent": "create_agent"}
TARGET = 1.3


def said(count=1):
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": secrets.token_hex(512)} for n in range(count)]
    return {"messages": messages}


class InMemory:
    def __init__(self, skill):
        graph = importlib.import_module(f"bench.skills.{skill}.graph").graph
        builder = graph if isinstance(graph, StateGraph) else graph.builder
        self._graph = builder.compile(checkpointer=InMemorySaver())

    async def turn(self, input):
        """Its CPU time in milliseconds."""
        before = time.process_time()
        await self._graph.ainvoke(input, {"configurable": {"thread_id": "chat"}})
        return 1000 * (time.process_time() - before)


class Worker:
    def __init__(self, deployment, app):
        self._app, self._redis = app, deployment.redis()
        self._process = psutil.Process(deployment.start_worker().pid)

    async def turn(self, skill, thread, input):
        """Its CPU time in milliseconds, and the count of Redis's commands up to its end."""
        cpu, commands = self._cpu_seconds(), self._commands()
        run = await self._app.runs.submit(skill, input, thread=thread)
        # Not `runs.wait`, whose reading of the whole output would count as the turn's commands.
        async for _ in self._app.runs.events(run.id):
            pass
        cpu, commands = self._cpu_seconds() - cpu, self._commands() - commands
        run = await self._app.runs.get(run.id)
        assert run.status == "succeeded", (run.status, run.error)
        assert input["messages"][0]["content"] in [it["content"] for it in run.output["messages"]]
        return 1000 * cpu, commands

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _cpu_seconds(self):
        # The process's CPU clock, since /proc counts only in steps of 10 ms.
        return time.clock_gettime(~self._process.pid << 3 | 2)

    def _commands(self):
        return self._redis.info()["total_commands_processed"]


async def compare(name, worker, skill, threads, in_memory):
    rows = [
        (*await worker.turn(skill, thread, said()), await in_memory.turn(said()))
        for thread in threads
    ]
    cpu, commands, theirs = map(statistics.median, zip(*rows, strict=True))
    figures = f"{cpu:10.1f} {theirs:10.1f} {commands:10,.0f} {cpu / theirs:7.2f}"
    print(f"{SKILLS[skill]}, {name:14} {figures} {against(cpu / theirs, most=TARGET)}", flush=True)


async def measure(deployment, app, options):
    threads = {skill: [f"{skill}-{n}" for n in range(options.threads)] for skill in options.skills}
    first = Worker(deployment, app)
    for skill in options.skills:
        for thread in threads[skill]:
            await output_of(app, skill, said(options.messages - 1), thread=thread)
            await output_of(app, skill, said(), thread=thread)
    first.stop()
    worker = Worker(deployment, app)
    print(f"{'':28} {'worker ms':>10} {'memory ms':>10} {'commands':>10} {'ratio':>7}")
    for skill in options.skills:
        in_memory = InMemory(skill)
        await in_memory.turn(said(options.messages - 1))
        for _ in range(3):  # To import the skill and load the scripts.
            await worker.turn(skill, f"{skill}-short", said(5))
        await compare("unseen thread", worker, skill, threads[skill], in_memory)
        await compare("seen thread", worker, skill, threads[skill][-1:] * options.turns, in_memory)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=2000)
    parser.add_argument("--skills", nargs="+", choices=SKILLS, default=list(SKILLS))
    parser.add_argument("--threads", type=int, default=5, help="for the turns on an unseen thread")
    parser.add_argument("--turns", type=int, default=15, help="on a seen thread")
    parser.add_argument("--encrypted", action="store_true")
    options = parser.parse_args()
    key = {"encryption_key": secrets.token_hex(16)} if options.encrypted else {}
    with Processes() as processes:
        deployment = Deployment(processes, *options.skills, **in_memory(processes), **key)
        async with deployment.connect() as app:
            await measure(deployment, app, options)


if __name__ == "__main__":
    asyncio.run(main())
