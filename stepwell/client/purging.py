"""Having the embedded stores purge what was deleted now, and not in their own time."""

import asyncio
from contextlib import aclosing

from stepwell.config.settings import Settings
from stepwell.core.errors import UnavailableError
from stepwell.embedded.purges import PurgeRequests
from stepwell.embedded.redis.server import purge_redis, redis_service
from stepwell.memory.connection import MemoryConnection

# A long purge outlasts the wait for a reply, and the request is then sent again.
_PATIENCE_SECONDS = 3600


def is_pending(settings: Settings, store: str) -> bool:
    return bool(PurgeRequests(settings.home / store).pending())


def purge_state(settings: Settings) -> None:
    """Rewrite Redis's files, whether or not an erase has asked for it."""
    service = redis_service(settings)
    try:
        purge_redis(settings.home / "redis", service.attach())
    except OSError as error:
        raise UnavailableError(
            f"Redis's files still hold what was deleted: {error}.",
            "Check that the disk has room, then try again.",
        ) from None
    finally:
        service.detach()


def purge_memory(settings: Settings) -> None:
    """Do the purges that have been requested, while the service keeps serving."""

    async def request() -> None:
        async with aclosing(MemoryConnection(settings, patience=_PATIENCE_SECONDS)) as service:
            await service.request("/v1/purge", {})

    if is_pending(settings, "memory"):
        asyncio.run(request())


def finish_purges(settings: Settings) -> None:
    """A service that was killed before its purge is started for it."""
    if not settings.redis_url and is_pending(settings, "redis"):
        purge_state(settings)
    if not (settings.memory_url or settings.qdrant_url):
        purge_memory(settings)
