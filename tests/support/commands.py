"""The `stepwell` command in a real process, forked from one that has its imports done."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from stepwell.core.loops import tune_for_serving

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        *("jsonschema", "stepwell.cli.main", "stepwell.client.app"),
        *("stepwell.graphs.journal.kinds.pauses", "stepwell.runtime.worker.worker", __name__),
        "stepwell.server.app",
        "stepwell.improve.evaluation.evaluate",
        *("httpcore", "langchain.agents", "stepwell.models.endpoint_clients"),
    ]
)


def _main(arguments, environment, cwd, output, prepare):
    tune_for_serving()  # A collection would copy every page that is shared with the parent.
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(f"{output}.{descriptor}", os.O_WRONLY | os.O_APPEND), descriptor)
    tempfile.tempdir = str(Path(output).parent)
    sys.argv = ["stepwell", *arguments]
    if prepare:
        prepare()

    from stepwell.cli.main import main

    main()


class Command:
    """`prepare` is called in the new process first, and must be picklable."""

    def __init__(self, *arguments, cwd, environment=None, prepare=None):
        self._output = Path(tempfile.mkdtemp(prefix=".command-", dir=cwd), "output")
        for descriptor in (1, 2):
            Path(f"{self._output}.{descriptor}").touch()
        variables = {**os.environ, "COLUMNS": "200", **(environment or {})}
        self._process = _forks.Process(
            target=_main, args=(list(map(str, arguments)), variables, cwd, self._output, prepare)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def stdout(self):
        return Path(f"{self._output}.1").read_text()

    @property
    def stderr(self):
        return Path(f"{self._output}.2").read_text()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def code(self):
        return self._process.exitcode

    def send(self, number):
        if self.code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, seconds=120):
        self._process.join(seconds)
        if self.code is None:
            self.kill()
            raise AssertionError(f"the command did not end:\n{self.stderr[-3000:]}")
        return self

    def kill(self):
        self.send(signal.SIGKILL)
        self._process.join()
