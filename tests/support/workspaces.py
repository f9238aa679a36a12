"""Looking at threads' files, and at the blobs behind them."""

import tempfile
from glob import glob
from pathlib import Path

APPEND = """
def append(name, text):
    with (workspace() / name).open("a") as file:
        file.write(text)
"""

APPENDER = f"""{APPEND}
def first(state):
    append("log", state["given"])

def second(state):
    append("log", ".")
    if state["given"] == "?":
        ask("go on?")
"""


async def texts(stack, thread):
    files = stack.app.files
    return {it.path: (await files.get(thread, it.path)).decode() for it in await files.list(thread)}


def holders(stack, content):
    """The blobs of an unencrypted folder store that have this content."""
    found = []
    # Path.glob raises if a worker sweeps a folder meanwhile.
    for blob in map(Path, glob(f"{stack.cluster.settings['blob_url']}/*/*")):  # noqa: PTH207
        try:
            found += [blob] if blob.read_bytes() == content else []
        except FileNotFoundError:
            continue
    return found


def forget_temporary_folder():
    """For a forked command, so that its own TMPDIR counts."""
    tempfile.tempdir = None
