"""Everything that Stepwell changes in other libraries. Outside a run, they behave as they did."""

import threading

from stepwell.graphs.engine import token_callbacks
from stepwell.graphs.journal import branches
from stepwell.graphs.journal.kinds import replies, tools
from stepwell.graphs.private_api import calls, compatibility, rounds, tasks
from stepwell.graphs.private_api.patching import unpatched

PATCHES = [
    *tasks.PATCHES,
    *rounds.PATCHES,
    *calls.PATCHES,
    *tools.PATCHES,
    *replies.PATCHES,
    *branches.PATCHES,
    *token_callbacks.PATCHES,
]

_installing = threading.Lock()


def install_patches() -> None:
    """Apply them all, once in a process, or refuse the installed LangGraph and apply none.

    Call it before a skill is imported, since the skill may keep a method such as `tool.run`.
    """
    with _installing:
        if not unpatched:
            compatibility.check()
            for patch in PATCHES:
                patch.apply()
            tools.note_existing_tools()
