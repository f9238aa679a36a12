"""Source code: one section for each top-level definition, in any language."""

import re

from stepwell.memory.knowledge.formats.plain import read_text, tidy
from stepwell.memory.knowledge.sections import Content, Section

# In nearly every language, a top-level block starts at the margin after a blank line.
_BLOCK_START = re.compile(r"\n\n(?=[^\s})\]])")
_DEFINITION = re.compile(
    r"^(?:(?:export|default|async|pub|public|private|static|final|abstract|local) ){0,4}"
    r"(?:def|class|function|func|fn|fun|struct|enum|trait|interface|impl|type|module) "
    r"(?:\([^)\n]*\) )?([\w.$]{1,200})",
    re.MULTILINE,
)


def parse(data: bytes, name: str) -> Content:
    groups: list[tuple[str | None, list[str]]] = []
    for block in _BLOCK_START.split(tidy(read_text(data, name))):
        definition = _DEFINITION.search(block)
        if definition or not groups or groups[-1][0]:
            groups.append((definition[1] if definition else None, []))
        groups[-1][1].append(block)
    return Content([Section(text="\n\n".join(blocks), heading=title) for title, blocks in groups])
