"""Workers, and the queues that they serve."""

from typing import NamedTuple

from fastapi import Request, Response

from stepwell.client.internal.values import Backlog, LiveWorker
from stepwell.server.auth.caller import Asking, Caller
from stepwell.server.console.rendering import page, page_router

router = page_router("/workers")


class Glance(NamedTuple):
    workers: list[LiveWorker]
    queues: list[Backlog]

    @property
    def served(self) -> set[str]:
        return {queue for worker in self.workers for queue in worker.queues}


@router.get("")
async def workers(request: Request, caller: Asking) -> Response:
    caller.require_operator("see the workers")
    return page(request, "workers.html", glance=await glance(caller))


async def glance(caller: Caller) -> Glance | None:
    """Workers serve every tenant, so only an operator sees them."""
    if not caller.is_operator:
        return None
    fleet = caller.app.fleet
    found = Glance(sorted(await fleet.workers(), key=lambda it: it.name), await fleet.backlog())
    idle = found.served - {backlog.queue for backlog in found.queues}
    found.queues.extend(Backlog(queue=queue) for queue in sorted(idle))
    return found
