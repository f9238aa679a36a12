"""The way from a client to the runtime, for code that runs graphs or reads raw records."""

from stepwell.client.app import App
from stepwell.runtime.backend import Tenant


def tenant_of(app: App) -> Tenant:
    return app._tenant
