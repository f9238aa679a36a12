"""Runs the examples of one page of the manual in the current folder: `python manual.py PAGE`.

| Block | What happens |
|---|---|
| first line `# some/path.ext` | It is written to that file. |
| `python` | It runs, in the namespace of the page's earlier blocks. It may `await`. |
| `console` | Each `$ ` line runs in bash, and must succeed. |

Once a page has written under `skills/`, a worker is started for it. A page that begins with
`<!-- transcript -->` gets none. Its commands share one shell, and each must print what the page
shows, if it shows anything. There `...` stands for any text, and `<name>` for one word, which
later commands may use as a reader would use an id.
"""

import ast
import asyncio
import gc
import inspect
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import types
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from stepwell.core.loops import collect_seldom

_FILE_NAME = re.compile(r"# ((?:[\w.-]+/)*[\w.-]*\.[A-Za-z]\w*)(?:\s{2,}.*)?")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
_NAME = re.compile(r"<([a-z]+)>")
_TRANSCRIPT = "<!-- transcript -->"
_SERVER_PORT = "8123"


class Example(NamedTuple):
    language: str
    text: str
    line: int
    file: str | None

    def write(self):
        Path(self.file).parent.mkdir(parents=True, exist_ok=True)
        Path(self.file).write_text(self.text, "utf-8")


def examples(page):
    found = []
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type == "fence":
            first, _, rest = token.content.partition("\n")
            language, line = token.info.partition(" ")[0], token.map[0] + 1
            if named := _FILE_NAME.fullmatch(first):
                found.append(Example(language, rest, line, named[1]))
            elif language in ("python", "console"):
                found.append(Example(language, token.content, line, None))
    return found


class Reader:
    def __init__(self, page, stack):
        self._page, self._stack = page, stack
        self._runner = stack.enter_context(asyncio.Runner())
        # A module of its own, so that the annotations of the page's classes can be resolved.
        self._module = sys.modules["page"] = types.ModuleType("page")
        self._worker = None
        self._has_new_skills = False

    def follow(self, example):
        if example.file:
            example.write()
            self._has_new_skills |= example.file.startswith("skills/")
            return
        if self._has_new_skills:
            self._serve_skills()
        if example.language == "python":
            self._run_python(example)
        else:
            self._run_commands(example)

    def _serve_skills(self):
        subprocess.run(["stepwell", "skills", "publish"], check=True)
        self._has_new_skills = False
        if self._worker is None:
            self._start_worker()

    def _start_worker(self):
        """Wait for it, since it publishes as it starts, and the next example may change a skill."""
        self._worker = subprocess.Popen(["stepwell", "worker"], stderr=subprocess.PIPE)
        self._stack.callback(self._worker.kill)
        for line in self._worker.stderr:
            os.write(2, line)
            if b"worker started" in line:
                subprocess.Popen(["cat"], stdin=self._worker.stderr)
                return
        sys.exit(f"{self._page}: the worker did not start")

    def _run_python(self, example):
        source = "\n" * example.line + example.text  # Tracebacks then give the page's own lines.
        code = compile(source, self._page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(code, vars(self._module))):
            self._runner.run(result)

    def _run_commands(self, example):
        script = ["set -eo pipefail"]
        for command in _COMMAND.findall(example.text):
            # `set -e` alone overlooks a failure before `&&`.
            script += [f"echo {shlex.quote('$ ' + command)}", command, "(exit $?)"]
        if subprocess.run(["bash", "-c", "\n".join(script)]).returncode:
            sys.exit(f"{self._page}:{example.line}: the last command above failed")


class TranscriptReader:
    def __init__(self, page, stack):
        self._page, self._names = page, {}
        self._outputs = stack.enter_context(tempfile.TemporaryDirectory())
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._shell = stack.enter_context(subprocess.Popen(["bash", "-o", "pipefail"], **pipes))
        stack.callback(self._shell.kill)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = str(listener.getsockname()[1])

    def follow(self, example):
        # Pages run side by side, and a developer's own server may have the usual port.
        example = example._replace(text=example.text.replace(_SERVER_PORT, self._port))
        where = f"{self._page}:{example.line}"
        if example.file:
            example.write()
        elif example.language == "python":
            sys.exit(f"{where}: in a transcript, give the code a file and run that")
        else:
            _, *parts = _COMMAND.split(example.text)
            for command, shown in zip(parts[::2], parts[1::2], strict=True):
                self._run(_NAME.sub(lambda name: self._names[name[1]], command), shown, where)

    def _run(self, command, shown, where):
        # A file for each command, so that one in the background does not write into the next.
        with tempfile.NamedTemporaryFile("r", dir=self._outputs) as output:
            script = f"{{ {command}\n}} </dev/null >{shlex.quote(output.name)} 2>&1; echo $?"
            print(script, file=self._shell.stdin, flush=True)
            has_succeeded = self._shell.stdout.readline() == "0\n"
            deadline = time.monotonic() + (90 if command.endswith("&") else 0)
            printed = output.read()
            while not (match := _matching(shown, printed)) and time.monotonic() < deadline:
                time.sleep(0.1)
                printed += output.read()
        print(f"$ {command}\n{printed}")
        if not has_succeeded:
            sys.exit(f"{where}: the last command above failed")
        if not match:
            sys.exit(f"{where}: the last command above did not print{shown}")
        self._names |= match.groupdict()


def _matching(shown, printed):
    """Spacing does not count, since it follows the terminal's width."""
    parts = [re.escape(" ".join(part.split())) for part in (shown.strip() or "...").split("...")]
    pattern = _NAME.sub(r"(?P<\1>[^ ]+)", ".*?".join(parts))
    return re.fullmatch(pattern, " ".join(printed.split()))


if __name__ == "__main__":
    collect_seldom()
    sys.path[0] = str(Path.cwd())
    page = Path(sys.argv[1])
    with ExitStack() as stack:
        is_transcript = page.read_text("utf-8").startswith(_TRANSCRIPT)
        reader = (TranscriptReader if is_transcript else Reader)(page, stack)
        for example in examples(page):
            reader.follow(example)
    gc.freeze()  # For a quick exit.
