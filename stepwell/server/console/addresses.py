"""The console's own addresses."""

import re
from urllib.parse import quote, urlencode

from stepwell.server.gate import CONSOLE

_WITHIN = re.compile(rf"{CONSOLE}(/[\w%~-][\w%~.-]*)*(\?[\w%~.+=&-]*)?", re.ASCII)


def url(*path: object, **query: object) -> str:
    """Each part is encoded, and an empty parameter is left out."""
    parts = (quote(str(part), safe="", errors="replace") for part in path)
    given = {name: value for name, value in query.items() if value not in (None, "")}
    address = "/".join([CONSOLE, *parts])
    return f"{address}?{urlencode(given, errors='replace')}" if given else address


def highlighting(text: str) -> str:
    """A fragment by which the browser finds and marks a passage. It never reaches the server."""
    words = next((line.split() for line in text[:400].splitlines() if line.strip()), [])
    start = quote(" ".join(words[:12]), safe="", errors="replace").replace("-", "%2D")
    return f"#:~:text={start}" if start else ""


def within_console(address: str) -> str:
    """Where to send the browser, if a link or a form asks for `address`."""
    return address if _WITHIN.fullmatch(address) else CONSOLE
