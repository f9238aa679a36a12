"""The supervisor of several workers, in a command's process."""

from collections.abc import Sequence

from stepwell.client.app import App
from stepwell.client.internal.tenant import tenant_of
from stepwell.runtime.worker.processes.supervisor import Supervisor


def supervisor_on(app: App, arguments: Sequence[str], count: int) -> Supervisor:
    return Supervisor(tenant_of(app).backend, arguments, count)
