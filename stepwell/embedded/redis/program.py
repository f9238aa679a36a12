"""Finding a Redis server to run, or fetching one."""

from stepwell.core.errors import UnavailableError
from stepwell.embedded import conda

OLDEST_VERSION = (7, 0)
_PACKAGE = "redis-server >=8,<9"


def find_redis() -> str:
    """`redis-server` or `valkey-server` on PATH, or else conda-forge's in the user's cache."""
    for name in ("redis-server", "valkey-server"):
        if program := conda.on_path(name, OLDEST_VERSION):
            return program
    try:
        return conda.fetched(_PACKAGE, "redis", "redis-server")
    except Exception as error:  # py-rattler's errors share no narrower base.
        raise UnavailableError(
            "No Redis or Valkey of version 7.0 or later is on PATH, and fetching conda-forge's "
            f"into {conda.cache_folder()} failed: {error}.",
            "Install redis-server, or set STEPWELL_REDIS_URL.",
        ) from error
