"""The embedded Redis."""

from __future__ import annotations

import socket
from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.embedded.redis import append_log
from stepwell.embedded.redis.program import find_redis
from stepwell.embedded.service import LocalService

if TYPE_CHECKING:
    from stepwell.config.settings import Settings


def redis_service(settings: Settings) -> LocalService:
    data = settings.home.resolve() / "redis"

    def command(path: Path) -> list[str]:
        data.mkdir(mode=0o700, exist_ok=True)
        append_log.mend(data)
        return [
            find_redis(),
            *("--port", "0", "--unixsocket", str(path), "--unixsocketperm", "600"),
            *("--dir", str(data), "--save", "", "--maxmemory-policy", "noeviction"),
            *("--appendonly", "yes", "--appendfsync", "always", "--aof-load-truncated", "yes"),
            # Plain commands, which any Redis or Valkey reads. Their snapshot formats differ.
            *("--aof-use-rdb-preamble", "no"),
        ]

    return LocalService(settings, "redis", command, ready=_has_loaded)


def _has_loaded(path: Path) -> bool:
    """Redis listens before it reads its data, and may yet find that damaged."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        try:
            probe.connect(str(path))
            probe.sendall(b"PING\r\n")
            reply = probe.recv(64)
        except TimeoutError:
            return True  # It is busy or frozen, which the caller's own patience covers.
        except OSError:
            return False
    return bool(reply) and not reply.startswith(b"-LOADING")
