"""A deployment of the demo's own, in a temporary folder, of which nothing is left afterwards."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepwell.config.settings import Settings
from stepwell.core.errors import UnavailableError
from stepwell.core.settings import export_dotenv, load_settings
from stepwell.embedded.control import shut_down_all
from stepwell.embedded.home import ServiceFiles, reachable

_USERS_SETTINGS = ("model", "embedder")  # And those whose names start so.
_LEASE_SECONDS = 4
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Deployment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Each other setting is given, so that none of the user's can reach their deployment.
        ours = {
            name: field.get_default(call_default_factory=True)
            for name, field in Settings.model_fields.items()
            if not name.startswith(_USERS_SETTINGS)
        }
        ours |= {"home": folder / "home", "lease_seconds": _LEASE_SECONDS}
        self.settings = load_settings(**ours)
        self.workers: list[subprocess.Popen[bytes]] = []
        self._log = folder / "worker.log"

    def start_worker(self) -> None:
        with self._log.open("wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-Pm", f"{__package__}.worker", "worker"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                # A killed worker cannot delete its temporary files.
                env=os.environ | self.settings.as_environment() | {"TMPDIR": str(self.folder)},
                start_new_session=True,
            )
        self.workers.append(worker)

    def kill_worker(self) -> None:
        with self.workers[-1] as worker:
            worker.kill()

    def check_worker(self) -> None:
        if (status := self.workers[-1].poll()) is not None:
            log = self._log.read_text(errors="replace")[-2000:].strip()
            raise UnavailableError(
                f"The demo's worker ended by itself, with status {status}. Its log ends:\n{log}\n"
                "Remove the cause and run the demo again."
            )

    def stop(self) -> None:
        if self.workers:
            self.kill_worker()
        home = self.settings.home.resolve()
        shut_down_all(home)
        # A home with a long path is reached through a link that lies outside it.
        if (link := reachable(ServiceFiles(home, "memory").socket).parent).is_symlink():
            link.unlink()


@contextmanager
def open_deployment() -> Iterator[Deployment]:
    """Open the deployment, and take over the signals: SIGTERM and SIGHUP count as Ctrl-C."""
    export_dotenv()
    for ending in _ENDINGS[1:]:
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, _interrupt)
    with tempfile.TemporaryDirectory(prefix="stepwell-demo-") as folder:
        deployment = Deployment(Path(folder))
        try:
            yield deployment
        finally:
            for ending in _ENDINGS:  # A second Ctrl-C must not cut the tidying short.
                signal.signal(ending, signal.SIG_IGN)
            deployment.stop()


def _interrupt(*details: object) -> None:
    # asyncio's own handler, if it is in place, cancels the main task in good order.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)
