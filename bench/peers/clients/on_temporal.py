"""Temporal's `worker` or `client`. The second argument is the server's address."""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.load import STEPS
from bench.peers.clients.orders import take_orders


@activity.defn
async def add_one(count: int) -> int:
    return count + 1


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, count: int) -> int:
        for _ in range(STEPS):
            count = await workflow.execute_local_activity(
                add_one, count, start_to_close_timeout=timedelta(minutes=1)
            )
        return count


async def main(role, address):
    async def count_from(number):
        return await client.execute_workflow(Steps.run, number, id=str(number), task_queue="steps")

    client = await Client.connect(address)
    if role == "client":
        return await take_orders(count_from)
    # Without the sandbox, which would import this module again for every run.
    runner = UnsandboxedWorkflowRunner()
    return await Worker(
        client, task_queue="steps", workflows=[Steps], activities=[add_one], workflow_runner=runner
    ).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
