"""Runs the examples of one page of the manual in the current folder: `python manual.py PAGE`.

| Block | What happens |
|---|---|
| first line `# some/path.ext` | It is written to that file. |
| `python` | It runs, in the namespace of the page's earlier blocks. It may `await`. |
| `console` | Each `$ ` line runs in bash, and must succeed. |
"""

import ast
import asyncio
import inspect
import re
import shlex
import subprocess
import sys
import types
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

_FILE_NAME = re.compile(r"# ((?:[\w.-]+/)*[\w.-]*\.[A-Za-z]\w*)(?:\s{2,}.*)?")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


class Example(NamedTuple):
    language: str
    text: str
    line: int
    file: str | None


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
            Path(example.file).parent.mkdir(parents=True, exist_ok=True)
            Path(example.file).write_text(example.text, "utf-8")
            self._has_new_skills |= example.file.startswith("skills/")
            return
        if self._has_new_skills:
            self._serve_skills()
        if example.language == "python":
            self._run_python(example)
        else:
            self._run_commands(example)

    def _serve_skills(self):
        # Published from here, so that the next example does not race the worker's start.
        subprocess.run(["stepwell", "skills", "publish"], check=True)
        self._has_new_skills = False
        if self._worker is None:
            self._worker = self._stack.enter_context(subprocess.Popen(["stepwell", "worker"]))
            self._stack.callback(self._worker.kill)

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


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())
    page = Path(sys.argv[1])
    with ExitStack() as stack:
        reader = Reader(page, stack)
        for example in examples(page):
            reader.follow(example)
