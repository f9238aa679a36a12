"""Finding bubblewrap, and the arguments with which it builds a sandbox."""

import os
import platform
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from stepwell.config.files import blob_folder
from stepwell.config.settings import Settings
from stepwell.core.errors import UnavailableError
from stepwell.embedded import conda
from stepwell.sandbox import seccomp, visible
from stepwell.sandbox.supervisor import FILTER_FD, SCRATCH_FOLDERS

WORKSPACE = "/sandbox/workspace"
"""The working directory of every command."""
PROGRAMS = "/sandbox/bin"
HOME = "/tmp/home"

OPT_OUT = "To run commands with no isolation at all, set STEPWELL_SANDBOX=none."

_OLDEST_VERSION = (0, 8)  # The first with --disable-userns.
_ISOLATION = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --new-session --die-with-parent "
    f"--uid 1000 --gid 1000 --hostname sandbox --seccomp {FILTER_FD} --proc /proc --dev /dev"
)
_ETC = {
    "passwd": f"sandbox:x:1000:1000::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "group": "sandbox:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}


@cache
def find_bubblewrap() -> str:
    """`bwrap` on PATH, or else conda-forge's in the user's cache."""
    if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
        raise UnavailableError(
            f"The sandbox needs Linux on x86-64 or ARM64, and this is {platform.platform()}.",
            f"Run the worker in a Linux virtual machine or container. {OPT_OUT}",
        )
    try:
        installed = conda.on_path("bwrap", _OLDEST_VERSION)
        return installed or conda.fetched("bubblewrap >=0.11", "bubblewrap", "bwrap")
    except Exception as error:  # py-rattler's errors share no narrower base.
        raise UnavailableError(
            "No bubblewrap of version 0.8 or later is on PATH, and fetching conda-forge's into "
            f"{conda.cache_folder()} failed: {error}.",
            f"Install the package bubblewrap. {OPT_OUT}",
        ) from error


def refusal(said: str) -> UnavailableError:
    """The error for a sandbox that bubblewrap could not build."""
    return UnavailableError(
        f"The sandbox cannot start: {said.strip().rstrip('.') or 'bubblewrap gave no reason'}.",
        "It needs unprivileged user namespaces, which containers and Ubuntu restrict by default: "
        f"docs/guides/sandbox.md says how to allow them. {OPT_OUT}",
    )


def arguments(workspace: Path, skill: Path, scratch: Path, settings: Settings) -> list[str]:
    """What stands before the command. The files that it names are written to `scratch`."""
    found = [find_bubblewrap(), *_ISOLATION.split()]
    (scratch / "filter").write_bytes(seccomp.compiled(platform.machine()))
    for folder in SCRATCH_FOLDERS:
        # One byte more, so that a full one is past the limit and is reported as such.
        found += ["--size", str(settings.sandbox_memory_bytes + 1), "--tmpfs", folder]
    found += ["--dir", HOME, "--symlink", "/tmp", "/var/tmp"]
    # These hold keys and other threads' files, so not even naming one of them shows it.
    secrets = [Path(".env"), Path("stepwell.toml"), settings.home, Path(tempfile.gettempdir())]
    secrets += filter(None, [workspace.parent, blob_folder(settings.blob_url)])
    named = {Path(path) for path in settings.sandbox_paths}
    named -= {path for path in named for secret in secrets if path.resolve() == secret.resolve()}
    found += _mounts(visible.readable() | named, [*secrets, Path.cwd(), *visible.NOT_PROGRAMS])
    for name, text in _ETC.items():
        (scratch / name).write_text(text)
        found += ["--ro-bind", str(scratch / name), f"/etc/{name}"]
    found += ["--ro-bind", str(scratch / "bin"), PROGRAMS, "--bind", str(workspace), WORKSPACE]
    for entry in skill.iterdir():
        found += ["--ro-bind", str(entry), f"{WORKSPACE}/{entry.name}"]
    # Through /proc, the command of a worker that is root could change the kernel's settings. The
    # other two are in memory, and have no size.
    for folder in ("/proc", "/dev", "/"):
        found += ["--remount-ro", folder]
    return [*found, "--chdir", WORKSPACE, "--"]


def _mounts(readable: Iterable[Path], private: Iterable[Path]) -> Iterator[str]:
    """Each path is shown or hidden as the nearest of these above it says."""
    real = {path: Path(os.path.realpath(path)) for path in readable if os.access(path, os.F_OK)}
    is_shown = {path.resolve(): False for path in private if os.access(path, os.F_OK)}
    is_shown |= dict.fromkeys(real.values(), True)

    def is_in_shown(path: Path) -> bool:
        return next((is_shown[each] for each in path.parents if each in is_shown), False)

    covers = []
    for path in sorted(is_shown):
        if is_shown[path] == is_in_shown(path):
            continue
        if is_shown[path]:
            yield from ("--ro-bind", str(path), str(path))
        elif path.is_dir():
            covers.append(path)
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--ro-bind", os.devnull, str(path))
    links = {path for path, target in real.items() if path != target}
    for link in sorted(links):
        if not is_in_shown(link) and links.isdisjoint(link.parents):
            yield from ("--symlink", str(real[link]), str(link))
    for path in covers:
        yield from ("--remount-ro", str(path))
