"""Each function starts one contestant's services, and gives the command of its client."""

import json
import os
import pwd
import signal
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from bench.deployment import Deployment, listens, start_redis
from bench.peers.install import PEERS_PYTHON, PREFIX, STEPWELL_PYTHON
from bench.processes import ROOT
from tests.support.programs import free_port

POSTGRESQL = PREFIX / "postgresql" / "bin"
TEMPORAL = PREFIX / "temporal" / "bin" / "temporal"


def program(python, name, *arguments):
    return python, "-m", f"bench.peers.clients.{name}", *arguments


def start_postgresql(processes):
    """With its defaults, so every commit waits for an fsync."""
    port, data, account = free_port(), processes.folder / "postgresql", {}
    data.mkdir()
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        os.chown(data, nobody.pw_uid, nobody.pw_gid)
        processes.folder.chmod(0o711)
    create = ("--username=bench", "--auth=trust", "--encoding=UTF8", "--no-sync")
    try:
        processes.run("initdb", POSTGRESQL / "initdb", data, *create, **account)
    except PermissionError:
        raise SystemExit(
            f"PostgreSQL runs as `nobody`, who cannot enter {ROOT}. "
            "Run this as another user than root, or move the clone."
        ) from None
    place = ("-h", "127.0.0.1", "-p", str(port))
    server = (POSTGRESQL / "postgres", "-D", data, *place, "-k", "")
    # SIGQUIT ends it at once, and unlike SIGKILL frees its shared memory.
    processes.start("postgresql", *server, stop=signal.SIGQUIT, **account)
    ask = [POSTGRESQL / "pg_isready", "--quiet", "--username=bench", "--dbname=postgres", *place]
    processes.wait_until(lambda: subprocess.run(ask).returncode == 0, "PostgreSQL")
    return f"postgresql://bench@127.0.0.1:{port}/postgres"


def in_memory(client, processes):
    return program(STEPWELL_PYTHON, client)


def stepwell_over_http(skill, client, processes):
    deployment = Deployment(processes, skill, python=STEPWELL_PYTHON)
    deployment.start_worker()
    return program(PEERS_PYTHON, client, deployment.start_server())


def stepwell(processes, options=()):
    deployment = Deployment(processes, "steps", python=STEPWELL_PYTHON)
    deployment.start_worker(*options)
    settings = (f"{name}={value}" for name, value in deployment.variables.items())
    return "env", *settings, *program(STEPWELL_PYTHON, "on_stepwell")


def dbos_direct(processes):
    return program(PEERS_PYTHON, "on_dbos", "direct", start_postgresql(processes))


def dbos_queued(processes, workflow="sync"):
    url = start_postgresql(processes)
    processes.start("worker", *program(PEERS_PYTHON, "on_dbos", "worker", url))
    processes.wait_until((processes.folder / "ready").exists, "DBOS")
    return program(PEERS_PYTHON, "on_dbos", "client", url, workflow)


def temporal(processes):
    port = free_port()
    processes.start(
        "server",
        *(TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port),
        *("--db-filename", "temporal.db"),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
        # Either of these stops it from reporting to Temporal's version service.
        *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
        variables={"TEMPORAL_VERSION_CHECK_DISABLED": "true"},
    )
    # It listens before it has started, and gives up starting if it is frozen meanwhile.
    log = processes.log_of("server")
    processes.wait_until(lambda: "Temporal Server:" in log.read_text(), "Temporal")
    address = f"127.0.0.1:{port}"
    processes.start("worker", *program(PEERS_PYTHON, "on_temporal", "worker", address))
    return program(PEERS_PYTHON, "on_temporal", "client", address)


def aegra(skill, client, processes, *, with_redis):
    graphs = {skill: f"{ROOT}/bench/skills/{skill}/graph.py:graph"}
    (processes.folder / "aegra.json").write_text(json.dumps({"graphs": graphs}))
    variables = {
        "DATABASE_URL": start_postgresql(processes),
        "ENV_MODE": "PRODUCTION",
        "LOG_LEVEL": "WARNING",
        "OTEL_TARGETS": "",  # Its only telemetry.
    }
    if with_redis:
        variables |= {
            "REDIS_BROKER_ENABLED": "true",
            "REDIS_URL": start_redis(processes),  # No fsync: its runs are kept in PostgreSQL.
            "N_JOBS_PER_WORKER": 11,  # Its three workers would else take 30 runs, not 32.
        }
    port = free_port()
    serve = ("uvicorn", "aegra_api.main:app", "--host", "127.0.0.1", "--port", port)
    processes.start("server", PEERS_PYTHON, "-m", *serve, "--no-access-log", variables=variables)
    processes.wait_until(lambda: listens(port), "Aegra")
    return program(PEERS_PYTHON, client, f"http://127.0.0.1:{port}")


class Contestant(NamedTuple):
    label: str
    start: Callable
    over_http: bool = False
