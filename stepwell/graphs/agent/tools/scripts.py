"""`run_script`: the programs in a skill's `scripts/`."""

import asyncio
import codecs
import os
import posixpath
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwell.graphs.agent.tools.tool import Arguments, Tool, as_effect, object_of, result_limit
from stepwell.graphs.journal.attempt import current_attempt
from stepwell.sandbox.command import run
from stepwell.skills.reading.folder import SkillFolder
from stepwell.skills.reading.manifest import access_to
from stepwell.skills.reading.names import storable

_INTERPRETERS = {".sh": "bash", ".js": "node", ".mjs": "node", ".cjs": "node"}
_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#!([^\r\n]+)")
# A path on its own, or as the value of an option such as --out=PATH, -voPATH or --body=@PATH.
_OPTION = re.compile(r"^(?:[^=/]*=|-\w+)?@?")


def runnable_scripts(folder: SkillFolder) -> dict[str, list[str]]:
    """Each script's command."""
    return {
        path: [*interpreter, path]
        for path, content in folder.files.items()
        if path.startswith("scripts/") and path == storable(path)
        if (interpreter := _interpreter(path, content))
    }


def script_tools(folder: SkillFolder) -> list[Tool]:
    commands = runnable_scripts(folder)
    if not commands:
        return []

    async def run_script(path: str, arguments: Sequence[str] = (), stdin: str = "") -> str:
        with tempfile.TemporaryDirectory(prefix="stepwell-", ignore_cleanup_errors=True) as scratch:
            workspace, skill = Path(scratch, "workspace"), Path(scratch, "skill")
            workspace.mkdir()
            await asyncio.to_thread(_copy, folder.files, commands, skill)
            ending = await run(
                [*commands[path], *arguments],
                workspace=workspace,
                skill=skill,
                settings=current_attempt("run_script").host.settings,
                seconds=folder.manifest.tool_timeout,
                network=folder.manifest.network,
                stdin=stdin.encode(errors="replace"),
                kept_bytes=result_limit() // 2 - 200,
            )
        if ending.stopped_by == "time":
            raise TimeoutError(ending.notes[0])
        errors = "\n".join(filter(None, [ending.errors.rstrip("\n"), *ending.notes]))
        parts = (ending.output, errors and f"[stderr]\n{errors}", f"[exit status {ending.status}]")
        return "\n".join(part.rstrip("\n") for part in parts if part)

    def needs_approval(given: Arguments) -> bool:
        is_granted = access_to(given["path"], folder.manifest) == "allow"
        return not is_granted or any(map(_leaves_folder, given.get("arguments", ())))

    parameters = object_of(
        {"path": {"type": "string", "enum": list(commands)}},
        {"arguments": {"type": "array", "items": {"type": "string"}}, "stdin": {"type": "string"}},
    )
    description = (
        "Run a script of this skill and get its output. There is no shell: give each argument as "
        "an item of its own. Files that it writes are not kept."
    )
    call = as_effect("run_script", run_script, idempotent=False)
    return [Tool("run_script", description, parameters, call, needs_approval)]


def _interpreter(path: str, content: bytes) -> list[str]:
    suffix = posixpath.splitext(path)[1]
    if suffix == ".py":
        return [] if path.endswith("/__init__.py") else ["python"]
    if shebang := _SHEBANG.match(content):
        return os.fsdecode(shebang[1]).strip().split(maxsplit=1)
    return [_INTERPRETERS[suffix]] if suffix in _INTERPRETERS else []


def _leaves_folder(argument: str) -> bool:
    paths = (posixpath.normpath(text.lower()) for text in (argument, _OPTION.sub("", argument)))
    return any(f"{path}/".startswith(("/", "~", "../")) or "file:/" in path for path in paths)


def _copy(files: Mapping[str, bytes], scripts: Mapping[str, object], home: Path) -> None:
    for name, content in files.items():
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in scripts:
            # As saved on Windows, a shell script would not run.
            path.write_bytes(content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
            path.chmod(0o700)
        else:
            path.write_bytes(content)
