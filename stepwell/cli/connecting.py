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
    from stepwell.client.internal.app import InternalApp

T = TypeVar("T")


def with_app(work: Callable[[InternalApp], Awaitable[T]]) -> T:
    from stepwell.client.internal.app import connect_internal
    from stepwell.core.settings import export_dotenv, load_settings
    from stepwell.telemetry.tracing import export_if_configured

    async def connected() -> T:
        settings = load_settings()
        export_dotenv()
        export_if_configured()
        async with connect_internal(settings) as app:
            return await work(app)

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


async def publish_project(app: InternalApp, *, needed: str | None = None) -> None:
    """On the embedded store, publish ./skills. A refusal is an error only for the `needed` one."""
    from stepwell.core.errors import NotFoundError, SkillError
    from stepwell.skills.library.publishing import PublishError
    from stepwell.skills.reading.names import canonical

    if app.settings.redis_url:
        return
    try:
        await app.skills.publish()
    except NotFoundError:
        return  # There is none here, and the library may still have what is wanted.
    except PublishError as error:
        for result in error.results:
            if needed and result.error and result.name == canonical(needed):
                raise SkillError(result.error) from None
        err.print(printable(f"Not published: {error}"), soft_wrap=True)
