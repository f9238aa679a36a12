"""Credentials left in a skill's files, which publishing would store for good."""

from collections.abc import Mapping

from stepwell.core.errors import InvalidInputError
from stepwell.core.secrets import secret_spans
from stepwell.core.text import decode_text
from stepwell.skills.reading.names import storable

_SHOWN = 5


def find_secrets(files: Mapping[str, bytes]) -> list[str]:
    """Warnings that say where each secret is, and never what: reports end up in logs."""
    found: list[str] = []
    for name, content in files.items():
        try:
            text = decode_text(content, name)
        except InvalidInputError:  # A key is ASCII, whatever the encoding around it.
            text = "" if b"\0" in content else content.decode("latin-1")
        lines: dict[int, str] = {}
        for kind, at, _ in secret_spans(text):
            lines.setdefault(text.count("\n", 0, at) + 1, kind)
            if len(lines) == _SHOWN:
                break
        found += [
            f"Secret: {storable(name)}, line {line} seems to hold {kind}. Whoever can read "
            "the library would see it; read it from the environment instead."
            for line, kind in sorted(lines.items())
        ]
    return found[:_SHOWN]
