"""What the sandbox adds to one command. See sandbox.md."""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from stepwell.config.settings import Settings
from stepwell.sandbox.command import run

COMMANDS = {"`true`": ["true"], '`python -c ""`': [sys.executable, "-c", ""]}


async def plain(command: list[str]) -> None:
    await (await asyncio.create_subprocess_exec(*command)).wait()


def cases(folder: Path) -> dict[str, Callable[[list[str]], Awaitable[None]]]:
    empty, full, skill = folder / "empty", folder / "full", folder / "skill"
    for each in (empty, full, skill / "scripts"):
        each.mkdir(parents=True)
    (skill / "SKILL.md").touch()
    for number in range(2000):
        (full / f"{number}.txt").write_text("text")
    on, off = Settings(sandbox="bubblewrap"), Settings(sandbox="none")

    async def supervised(command: list[str], **options) -> None:
        defaults = {"workspace": empty, "skill": skill, "settings": on, "seconds": 60}
        ending = await run(command, **defaults | options)
        assert ending.status == 0, ending

    return {
        "A plain subprocess": plain,
        "`STEPWELL_SANDBOX=none`": partial(supervised, settings=off),
        "The sandbox": supervised,
        "The sandbox, with 2,000 files in the workspace": partial(supervised, workspace=full),
        "The sandbox, with a `network` grant": partial(supervised, network=["example.com"]),
    }


async def main(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ways = cases(Path(folder))
        times = {(way, name): [] for way in ways for name in COMMANDS}
        # In turns, so that a change in the machine's load touches every case alike.
        for _ in range(rounds + 1):
            for (way, name), taken in times.items():
                start = time.perf_counter()
                await ways[way](COMMANDS[name])
                taken.append(1000 * (time.perf_counter() - start))
    print(f"| Run in | {' | '.join(COMMANDS)} |\n|---|---|---|")
    for way in ways:
        warm = [times[way, name][1:] for name in COMMANDS]
        cells = [f"{statistics.median(each):.0f} ms ({min(each):.0f})" for each in warm]
        print(f"| {way} | {' | '.join(cells)} |")
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    asyncio.run(main(parser.parse_args().rounds))
