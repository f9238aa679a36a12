"""Telling a procedure, which a skill could carry out, from a document to read."""

import re

from stepwell.memory.knowledge.messages import Document

_STEP = re.compile(r"^(?:#+ )?(?:Step )?\d{1,2}[.):] ", re.MULTILINE | re.IGNORECASE)
_COMMAND = re.compile(
    r"`[a-z./][\w./-]* [^`\n]+`|^ *```(?:sh|bash|shell|console)$|^ *\$ \w", re.MULTILINE
)
_CALLS_ITSELF_ONE = re.compile(r"run[ _-]?book|playbook|procedure|on[ _-]?call", re.IGNORECASE)
_MIN_STEPS = 4
_MIN_COMMANDS = 3


def is_runbook(document: Document) -> bool:
    """It says that it is one, and has numbered steps that run commands. A README is none."""
    headings = {section.heading or "" for section in document.sections}
    if not any(map(_CALLS_ITSELF_ONE.search, [document.source, *headings])):
        return False
    steps = _STEP.split("\n".join(section.text for section in document.sections))[1:]
    commanding = sum(_COMMAND.search(step) is not None for step in steps)
    return len(steps) >= _MIN_STEPS and commanding >= _MIN_COMMANDS
