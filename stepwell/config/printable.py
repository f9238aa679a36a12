"""Text that is safe to show on a terminal."""

_CONTROLS = {
    code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if code not in (9, 10)
}


def printable(text: object) -> str:
    """Spell out control characters, which would otherwise command the terminal."""
    return str(text).translate(_CONTROLS)
