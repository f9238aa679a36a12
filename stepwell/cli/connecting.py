"""Connecting for one command, and preparing a process in which skills will run."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, TypeVar

from stepwell.cli.shared import err, printable

if TYPE_CHECKING:
    from stepwell.client.app import App
    from stepwell.runtime.backend import Tenant

T = TypeVar("T")


def with_app(work: Callable[[App], Awaitable[T]]) -> T:
    from stepwell.client.app import App

    return with_tenant(lambda tenant: work(App(tenant)))


def with_tenant(work: Callable[[Tenant], Awaitable[T]]) -> T:
    from stepwell.core.settings import export_dotenv, load_settings
    from stepwell.runtime.backend import Tenant, open_backend
    from stepwell.telemetry.tracing import export_if_configured

    async def connected() -> T:
        settings = load_settings()
        export_dotenv()
        export_if_configured()
        async with open_backend(settings) as backend:
            return await work(Tenant(backend, settings.tenant))

    return asyncio.run(connected())


@contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Whatever a skill prints goes to stderr, so that stdout holds the result alone."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


async def publish_project(tenant: Tenant, *, needed: str | None = None) -> None:
    """On the embedded store, publish ./skills. A refusal is an error only for the `needed` one."""
    from stepwell.client.app import App
    from stepwell.core.errors import NotFoundError, SkillError
    from stepwell.skills.library.publishing import PublishError
    from stepwell.skills.reading.names import canonical

    if tenant.backend.settings.redis_url:
        return
    try:
        await App(tenant).skills.publish()
    except NotFoundError:
        return  # There is none here, and the library may still have what is wanted.
    except PublishError as error:
        for result in error.results:
            if needed and result.error and result.name == canonical(needed):
                raise SkillError(result.error) from None
        err.print(printable(f"Not published: {error}"), soft_wrap=True)
