"""Services that start by themselves under `settings.home`, and stop when nobody needs them.

Every keeper process imports this package, so it loads only the standard library.
"""

from stepwell.core.local.redis import redis_service
from stepwell.core.local.service import LocalService

__all__ = ["LocalService", "redis_service"]
