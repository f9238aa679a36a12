"""Importing and compiling a skill, to learn whether it can run and what it takes."""

import json
import os
import pickle
import sys

from stepwell.core.errors import SkillError
from stepwell.graphs.engine.compiling import compile_skill
from stepwell.graphs.loading.importing import load
from stepwell.graphs.loading.inputs import context_shape, input_schema
from stepwell.graphs.loading.outlines import outline_of
from stepwell.skills.library.version import Inspection
from stepwell.skills.reading.folder import SkillFolder


def inspect_skill(folder: SkillFolder) -> Inspection:
    graph = compile_skill(load(folder))
    return Inspection(
        input_schema=input_schema(graph),
        # A project's context may gain a key with no new version, and that must not be refused.
        context_shape=context_shape(graph) if folder.pinned else None,
        outline=outline_of(graph),
    )


def _answer_parent() -> None:
    """Inspect the skill that the parent process sends, and write the outcome as JSON."""
    with os.fdopen(os.dup(1), "w") as parent:
        os.dup2(2, 1)  # Whatever the skill prints is no part of the outcome.
        try:
            parent.write(json.dumps(inspect_skill(pickle.load(sys.stdin.buffer)).model_dump()))
        except SkillError as error:
            parent.write(json.dumps({"error": [error.cause, error.remedy]}))
    sys.stdout.flush()
    os._exit(0)  # Threads that the skill started must not keep the parent waiting.


if __name__ == "__main__":
    _answer_parent()
