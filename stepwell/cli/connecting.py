"""Connecting for one command, and preparing a process in which skills will run."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, TypeVar

from stepwell.cli.shared import warn
from stepwell.config.settings import Settings
from stepwell.core.errors import NotFoundError, SkillError
from stepwell.core.settings import export_dotenv, load_settings
from stepwell.skills.reading.names import canonical

if TYPE_CHECKING:
    from stepwell.client.internal.app import InternalApp

T = TypeVar("T")

CONCURRENCY = 32
"""How many steps a command's worker runs at once, by default."""


def settings_for_skills() -> Settings:
    """Load the settings, and export the rest of .env, such as a model's API key."""
    settings = load_settings()
    export_dotenv()
    return settings


def with_app(work: Callable[[InternalApp], Awaitable[T]]) -> T:
    from stepwell.client.internal.app import connect_internal
    from stepwell.telemetry.tracing import export_if_configured

    async def connected() -> T:
        settings = settings_for_skills()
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
    from stepwell.skills.library.publishing import PublishError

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
        warn(f"Not published: {error}")
