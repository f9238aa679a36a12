"""Installs the peers under .tools/bench, and a second Stepwell that runs on their Python."""

import subprocess
import sys
from pathlib import Path

from bench.processes import ROOT, TOOLS
from stepwell.embedded.conda import install

LOCK = ROOT / "requirements.lock"
PREFIX = TOOLS / "bench"
PEERS_PYTHON = PREFIX / "peers" / "bin" / "python"
STEPWELL_PYTHON = PREFIX / "stepwell" / "bin" / "python"
PACKAGES = {
    "python": "python 3.12.*",
    "postgresql": "postgresql 18.*",
    "temporal": "temporalio-cli 1.7.*",
}


def make_environment(python, constraints, *packages):
    if not python.exists():
        base = PREFIX / "python" / "bin" / "python"
        subprocess.run([base, "-m", "venv", python.parents[1]], check=True)
    wanted = ["--quiet", "--constraint", constraints, *packages]
    uv = [sys.executable, "-m", "uv", "pip", "install", "--compile-bytecode", "--python", python]
    # As in the Makefile: uv reads none of pip's configuration, which a proxy may need.
    if subprocess.run([*uv, *wanted]).returncode:
        subprocess.run([python, "-m", "pip", "install", *wanted], check=True)


def main():
    for folder, package in PACKAGES.items():
        install(package, PREFIX / folder, TOOLS / "downloads")
    make_environment(STEPWELL_PYTHON, LOCK, "--editable", ROOT)
    shared = PREFIX / "langgraph.lock"
    pins = LOCK.read_text().splitlines(keepends=True)
    shared.write_text("".join(pin for pin in pins if pin.startswith("lang")))
    peers = Path(__file__).with_name("requirements.txt")
    make_environment(PEERS_PYTHON, shared, "--requirement", peers)


if __name__ == "__main__":
    main()
