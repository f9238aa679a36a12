"""The hardware and the versions that figures were measured on."""

import os
import platform
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from bench.peers.contestants import POSTGRESQL, TEMPORAL
from bench.peers.install import PEERS_PYTHON, PREFIX
from bench.processes import TOOLS
from stepwell.embedded.redis.program import find_redis

PROGRAMS = {"python": PEERS_PYTHON, "postgresql": POSTGRESQL / "postgres", "temporal": TEMPORAL}
PACKAGES = ("stepwell", "langgraph", "langgraph_sdk", "dbos", "temporalio", "aegra_api")


def describe_machine():
    programs = PROGRAMS | {"redis": find_redis()}
    return {
        "processor": _processor(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "fsync_ms": round(_fsync_seconds() * 1000, 3),
        "load_before": round(os.getloadavg()[0], 2),
        **{name: _version_of(program) for name, program in programs.items()},
        **{name: _installed(name) for name in PACKAGES},
    }


def _processor():
    details = Path("/proc/cpuinfo")
    found = details.exists() and re.search(r"model name\s*: (.+)", details.read_text())
    return found[1] if found else platform.machine()


def _fsync_seconds():
    with tempfile.TemporaryFile(dir=TOOLS, buffering=0) as file:
        times = []
        for _ in range(100):
            started = time.perf_counter()
            file.write(bytes(1024))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def _version_of(program):
    banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    # Temporal's banner begins with that of its command line, which may be 0.0.0.
    return re.search(r"[1-9]\d*(\.\d+)+", banner)[0]


def _installed(package):
    found = next(PREFIX.glob(f"*/lib/python*/site-packages/{package}-*.dist-info"))
    return found.stem.partition("-")[2]
