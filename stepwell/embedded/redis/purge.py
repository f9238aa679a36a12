"""Purging the embedded Redis. Its keeper does it, which is why this does without redis-py."""

import socket
import time
from io import BufferedRWPair
from pathlib import Path

from stepwell.embedded.purges import PurgeRequests

_REPLY_SECONDS = 20
# What a power cut, a killed rewrite or somebody's SAVE has left. Redis starts from none of them.
_LEFTOVERS = ("torn-end", "dump.rdb", "temp-*")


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
