"""`read_file`: a skill's own files, when the model asks for them."""

import posixpath

from stepwell.core.errors import NotFoundError
from stepwell.core.text import decode_text
from stepwell.graphs.agent.tools.tool import RESULT_CHARACTERS, Tool, as_effect, object_of
from stepwell.skills.reading.document import DOCUMENT
from stepwell.skills.reading.folder import SkillFolder
from stepwell.skills.reading.manifest import MANIFEST
from stepwell.skills.reading.names import storable, suggestion
from stepwell.skills.reading.source import TOOLS

# The cases of an evaluation hold its answers.
_WITHHELD = (DOCUMENT, MANIFEST, TOOLS, "evals.jsonl")
_LISTED = 50
_PAGE = RESULT_CHARACTERS - 100


def reference_tools(folder: SkillFolder) -> list[Tool]:
    # From the version's own bytes: no path that a model writes ever reaches the disk.
    files = {storable(name): data for name, data in folder.files.items() if name not in _WITHHELD}
    if not files:
        return []

    async def read_file(path: str, offset: int = 0) -> str:
        name = posixpath.normpath(path.replace("\\", "/"))
        if name not in files:
            raise NotFoundError(f"The skill has no file {path!r:.200}.{suggestion(name, files)}")
        text, end = decode_text(files[name], name), int(offset) + _PAGE
        more = f"\n[It goes on at offset {end}.]" if len(text) > end else ""
        return text[int(offset) : end] + more

    listed = ", ".join(sorted(files, key=lambda name: (name.count("/"), name))[:_LISTED])
    others = f" and {len(files) - _LISTED} more" if len(files) > _LISTED else ""
    parameters = object_of(
        {"path": {"type": "string"}}, {"offset": {"type": "integer", "minimum": 0}}
    )
    return [
        Tool(
            "read_file",
            f"Read a file of this skill. It has: {listed}{others}.",
            parameters,
            as_effect("read_file", read_file, idempotent=True, built_in=True),
            lambda _: False,
        )
    ]
