"""The embedded Redis: starting it and purging it. Its keeper has to do without redis-py."""

from __future__ import annotations

import socket
import time
from io import BufferedRWPair
from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.embedded.purges import PurgeRequests
from stepwell.embedded.redis import append_log
from stepwell.embedded.redis.program import find_redis
from stepwell.embedded.service import LocalService

if TYPE_CHECKING:
    from stepwell.config.settings import Settings

_REPLY_SECONDS = 20
# What a power cut, a killed rewrite or somebody's SAVE has left. Redis starts from none of them.
_LEFTOVERS = ("torn-end", "dump.rdb", "temp-*")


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
    """Whether Redis has read its data. It listens before that, and may yet find damage."""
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


def purge_redis(data: Path, address: Path) -> None:
    """Have Redis write its append-only file anew, while it keeps serving. Raises `OSError`."""
    requests = PurgeRequests(data)
    covered = requests.pending()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_REPLY_SECONDS)
        connection.connect(str(address))
        with connection.makefile("rwb") as redis:
            _wait_for_rewrite(redis)
            if covered:
                for leftover in [path for name in _LEFTOVERS for path in data.glob(name)]:
                    leftover.unlink(missing_ok=True)
            reply = _ask(redis, b"BGREWRITEAOF")
            # One that has begun since our look does as well.
            has_begun = reply.startswith(b"+") or b"already in progress" in reply
            if not has_begun or b"aof_last_bgrewrite_status:ok" not in _wait_for_rewrite(redis):
                raise OSError("Redis could not rewrite its append-only file")
    requests.remove(covered)


def _wait_for_rewrite(redis: BufferedRWPair) -> bytes:
    while True:
        info = _ask(redis, b"INFO persistence")
        if b"aof_rewrite_in_progress:1" not in info and b"aof_rewrite_scheduled:1" not in info:
            return info
        time.sleep(0.02)


def _ask(redis: BufferedRWPair, command: bytes) -> bytes:
    redis.write(command + b"\r\n")
    redis.flush()
    line = redis.readline()
    return redis.read(int(line[1:]) + 2) if line.startswith(b"$") else line
