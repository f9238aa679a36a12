"""The fault driver: `python -m tests.chaos --runs 1000 --faults 100 --seed 1`."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.driver import drive
from tests.chaos.launchers import SAFEGUARDS

parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
parser.add_argument("--runs", type=int, default=1000, help="at least this many")
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--share", type=float, default=0.2, help="of the runs that take each step")
parser.add_argument("--without", choices=SAFEGUARDS, help="switch it off, to see the driver fail")
options = parser.parse_args()
if min(options.runs, options.faults) < 1:
    parser.error("--runs and --faults must be at least 1")

folder = Path(tempfile.mkdtemp(prefix="chaos-"))
report = asyncio.run(drive(folder, **vars(options)))
print(report)
if report.violations:
    sys.exit(f"The ledger, the workers' logs and Redis's data are in {folder}")
shutil.rmtree(folder)
