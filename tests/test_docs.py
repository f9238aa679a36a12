"""The manual's examples. `make docs` checks its links."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from stepwell.embedded.control import shut_down_all
from tests.support import manual

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    it for pattern in ("*.md", "bench/*.md", "docs/**/*.md") for it in ROOT.glob(pattern)
)


def name_of(page):
    return str(page.relative_to(ROOT))


def run_examples(page, tmp_path):
    folder, log = tmp_path / "reader", tmp_path / "output"
    folder.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # `make test-wheel` loads no conftest, which keeps other tests off a developer's deployment.
    env = {key: it for key, it in os.environ.items() if not key.startswith(("STEPWELL_", "OTEL_"))}
    with log.open("w") as output:
        reader = subprocess.Popen(
            [sys.executable, "-u", manual.__file__, page],
            cwd=folder,
            env=env | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with suppress(subprocess.TimeoutExpired):
        reader.wait(200)
    with suppress(ProcessLookupError):
        os.killpg(reader.pid, signal.SIGKILL)  # With whatever the page left in the background.
    # Unlike `rglob`, it passes over a folder that a purge deletes meanwhile.
    for home in [place for place, folders, _ in os.walk(folder) if "services" in folders]:
        shut_down_all(Path(home))
    return reader.wait(), log.read_text(errors="replace")


@pytest.mark.parametrize("page", list(filter(manual.examples, PAGES)), ids=name_of)
def test_examples_run(page, tmp_path):
    status, output = run_examples(page, tmp_path)
    assert status == 0, output[-6000:]


@pytest.mark.parametrize(
    ("last", "passes"),
    [
        ("```python\nassert word == 'hello'\n```", True),
        ("```python\nassert await asyncio.sleep(0, word) == 'goodbye'\n```", False),
        ("```console\n$ grep hello \\\n  in/word.txt\nhello\n```", True),
        ("```console\n$ false && true\n$ true\n```", False),
    ],
)
def test_example_that_fails_fails_its_page(last, passes, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```text\n# in/word.txt\nhello\n```\n```sh\nfalse\n```\n```python\nimport asyncio\n"
        f"word = await asyncio.sleep(0, open('in/word.txt').read().strip())\n```\n{last}"
    )
    assert (run_examples(page, tmp_path)[0] == 0) is passes


@pytest.mark.parametrize(
    ("last", "passes"),
    [
        ("$ test <run> = 42 && echo $WORD there\nhello ...", True),
        ("$ (sleep 0.2; echo late) &\nlate", True),
        ("$ echo $WORD\ngoodbye", False),
        ("$ echo $WORD there\nhello", False),
        ("$ echo hello; false\nhello", False),
    ],
)
def test_transcript_must_print_what_it_shows(last, passes, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "<!-- transcript -->\n```console\n$ WORD=hello; echo Run 42 ended\nRun <run> ended\n```\n"
        f"```console\n{last}\n```"
    )
    assert (run_examples(page, tmp_path)[0] == 0) is passes
