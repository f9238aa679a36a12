import signal
import subprocess
import sys

import pytest

from stepwell.embedded.home import prepare

# Is killed just before its nth rename, or before it removes the emptied folder.
SWAP = """
import os, sys
from pathlib import Path
from stepwell.embedded.swap import swap_in
steps = [int(sys.argv[2])]
def count(event, _):
    if event in ("os.rename", "os.rmdir"):
        steps[0] -= 1
        if steps[0] < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
swap_in(Path(sys.argv[1]), Path(sys.argv[1]) / "staged")
"""


@pytest.mark.parametrize("step", range(6))
def test_crash_at_any_step_leaves_all_old_or_all_new_and_loses_nothing(attach, home, step):
    prepare(home)
    for folder, age in ((home, "old"), (home / "staged", "new")):
        for store in ("redis", "memory"):
            (folder / store).mkdir(parents=True)
            (folder / store / "age").write_text(age)
    swap = subprocess.run([sys.executable, "-c", SWAP, home, str(step)])
    assert swap.returncode == -signal.SIGKILL
    attach()
    in_place = [path.read_text() for path in home.glob("*/age")]
    aside = [path.read_text() for path in home.glob("replaced-*/*/age")]
    assert (in_place, aside) == ((["new"] * 2, ["old"] * 2) if step else (["old"] * 2, []))
