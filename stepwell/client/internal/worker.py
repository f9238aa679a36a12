"""A worker in a command's process. Importing it imports LangGraph."""

import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.runtime.worker.probes import WorkerProbes
from stepwell.runtime.worker.processes.link import Link
from stepwell.runtime.worker.worker import Worker
from stepwell.telemetry import probes


class AppWorker(Worker):
    """A worker for every tenant, on an app's connections."""

    def __init__(
        self,
        app: App,
        queues: Sequence[str],
        concurrency: int,
        *,
        listed: bool = True,
        processes: int = 1,
    ) -> None:
        """With a `listed` one, which is there to stay, the app waits out outages from now on."""
        backend = tenant_of(app).backend
        if listed:
            backend.wait_out_outages()
        super().__init__(backend, queues, concurrency, listed=listed, processes=processes)

    def answering_probes(self, listener: socket.socket) -> AbstractContextManager[None]:
        return probes.answering(listener, WorkerProbes(self._backend, self))

    async def run_supervised(self, descriptor: int) -> None:
        """As one of a supervisor's workers, on the connection that it has passed down."""
        await Link(descriptor, self._backend, self).run()
