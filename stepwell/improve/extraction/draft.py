"""A skill's folder, drafted from recordings. Nothing here publishes it, or runs any of it."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from stepwell.core.errors import ConflictError, InvalidInputError, UnavailableError
from stepwell.core.files import writing
from stepwell.improve.cases import EVALS, format_cases
from stepwell.improve.extraction.inference.actions import fold
from stepwell.improve.extraction.inference.infer import Inference
from stepwell.improve.extraction.procedure import all_steps
from stepwell.improve.extraction.sources.recordings import (
    MOST_CALLS,
    MOST_RECORDINGS,
    Recording,
    redaction_for,
)
from stepwell.improve.extraction.writing import prose
from stepwell.improve.extraction.writing.code import render_graph
from stepwell.improve.extraction.writing.examples import cases_of
from stepwell.improve.extraction.writing.prose import Polisher, Prose
from stepwell.improve.extraction.writing.toolset import Toolset
from stepwell.skills.reading.document import DOCUMENT, render_document
from stepwell.skills.reading.folder import SkillFolder
from stepwell.skills.reading.manifest import MANIFEST
from stepwell.skills.reading.names import portable, storable
from stepwell.skills.reading.source import GRAPH

_HERE = Path(__file__).parent


class Written(BaseModel):
    name: str
    path: str
    recordings: int
    inputs: list[str]
    files: list[str]
    notes: list[str]
    """What to look at before publishing."""


class Draft:
    def __init__(
        self,
        recordings: Sequence[Recording],
        *,
        name: str | None = None,
        origin: SkillFolder | None = None,
        tools: bytes | None = None,
    ) -> None:
        self._redaction = redaction = redaction_for(recordings)
        usable, self.notes = _usable(recordings)
        self._toolset = toolset = Toolset(origin, tools, redaction)
        usable = toolset.adopt(usable)
        folded, inference = list(map(fold, usable)), Inference(usable, redaction)
        self._procedure = procedure = inference.procedure(folded)
        asks = "ask" in toolset.grants.values()
        self._cases = list(cases_of(folded, procedure.inputs, inference, redaction, asks=asks))
        self._examples = prose.requests(usable, redaction, procedure.inputs)
        self._prose = Prose(
            description=prose.description(procedure, self._examples)[:1024],
            instructions=prose.instructions(procedure),
        )
        self.name = (
            _checked(name)
            if name is not None
            else prose.name_for(self._examples, usable[0].calls[-1].tool)
        )
        self.notes += [*toolset.notes, *procedure.notes]

    async def polish(self, polisher: Polisher) -> None:
        tools = [step.tool for step in all_steps(self._procedure.steps)]
        try:
            polished = await polisher.polish(self._prose, tools)
            self._prose = Prose.model_construct(**self._redaction.apply(dict(polished)))
        except UnavailableError as error:
            self.notes.append(f"The prose is not polished: {error}.")

    def files(self) -> dict[str, bytes]:
        graph = render_graph(self._procedure)
        document = render_document(self.name, self._prose.description, self._prose.instructions)
        written = {
            DOCUMENT: document.encode(),
            GRAPH: graph.encode(),
            MANIFEST: self._manifest().encode(),
            EVALS: format_cases(self._cases),
            "steps.py": (_HERE / "template/steps.py").read_bytes(),
        }
        if "\nfrom .words " in graph:
            written["words.py"] = (_HERE / "words.py").read_bytes()
        for taken in written.keys() & self._toolset.files.keys():
            raise ConflictError(
                f"The recorded skill has a file {taken}, and a draft has one of its own.",
                "Export the conversation and extract from that, with --tools.",
            )
        return written | self._toolset.files

    def write(self, into: Path) -> Written:
        """Write the skill's folder: all of it or none, and never over anything."""
        target, files = into / self.name, self.files()
        with writing(target, "Give --into a folder that you can write to."):
            into.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(target):
                raise ConflictError(
                    f"{storable(str(target))} exists already, so nothing was written.",
                    "Move it away, or choose another --name.",
                )
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=into) as staging:
                for name, content in files.items():
                    path = Path(staging, self.name, name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                Path(staging, self.name).rename(target)  # It fails if files have come meanwhile.
        return Written(
            name=self.name,
            path=storable(str(target)),
            recordings=len(self._cases),
            inputs=[input.name for input in self._procedure.inputs],
            files=sorted(map(storable, files)),
            notes=self.notes,
        )

    def _manifest(self) -> str:
        toolset = self._toolset
        kept = toolset.manifest.model_dump(
            include={"queue", "tool_timeout", "network"}, exclude_defaults=True
        )
        kept |= {"memory": "write"} if toolset.remembers else {}
        lines = [
            *(f"{key} = {_toml(value)}" for key, value in kept.items()),
            "examples = [",
            *(f"    {_toml(example)}," for example in self._examples),
            "]\n\n[tools]",
            *(f"{_toml(grant)} = {_toml(access)}" for grant, access in toolset.grants.items()),
        ]
        return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """A printable text or a number in TOML, whose notation for these is JSON's."""
    return json.dumps(value, ensure_ascii=False)


def _checked(name: str) -> str:
    if not portable(name):
        raise InvalidInputError(f"The name {name!r:.80} has no letter or digit.", "Choose another.")
    return portable(name)


def _usable(recordings: Sequence[Recording]) -> tuple[list[Recording], list[str]]:
    usable, notes = [], []
    for recording in recordings:
        if len(recording.calls) > MOST_CALLS:
            raise InvalidInputError(
                f"{recording.source} has {len(recording.calls):,} calls, and the limit is "
                f"{MOST_CALLS}.",
                "Cut it down to one piece of work.",
            )
        if not recording.calls or recording.calls[-1].failed:
            fault = "ends in an error" if recording.calls else "called no tool"
            notes.append(f"{recording.source} was left out: it {fault}.")
        else:
            usable.append(recording)
    if not usable:
        raise InvalidInputError(
            f"{' '.join(notes[:3])}", "Choose work that tools brought to an end."
        )
    if len(usable) > MOST_RECORDINGS:
        raise InvalidInputError(
            f"There are {len(usable):,} recordings, and the limit is {MOST_RECORDINGS}.",
            "Give fewer.",
        )
    if unasked := [recording.source for recording in usable if not recording.said]:
        notes.append(
            f'{unasked[0]} has no message whose role is "user", so an input may have been taken '
            "for a constant."
        )
    if len(usable) == 1:
        notes.append(
            "One recording shows no decisions, and cannot tell every input from a constant."
        )
    return usable, notes
