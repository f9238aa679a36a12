"""A surface, as text and against another.

A surface maps each entry, a path such as `("cli", "run", "--user")`, to a set of traits. Most
traits are promises, which may be gained and never lost. A demand is the reverse.
"""

import json
import re
from collections import defaultdict

from pydantic_core import to_jsonable_python

from tests.releases.versions import COMMAND, SURFACE, recorded

REQUIRED, NULLABLE = "required", "may be null"
ANYTHING = "anything"

_DEMANDS = {REQUIRED, NULLABLE}
_WIDER = {
    r"list\b": ("Sequence", "Iterable"),
    r"Sequence\b": ("Iterable",),
    r"dict\b": ("Mapping",),
    r'".*': ("str", "string"),
    r"int$": ("float",),
    r"integer$": ("number",),
    r".+": (ANYTHING,),
}


class BrokenPromiseError(AssertionError):
    pass


def new_surface():
    return defaultdict(set)


def literal(value):
    """As JSON, which no version of Python prints differently. A semicolon would end the trait."""
    return json.dumps(to_jsonable_python(value), sort_keys=True).replace(";", r"\u003b")


def typed(kinds, *, is_input):
    """The traits of a value of any of these kinds. Callers must be ready for a null they get."""
    if is_input:
        return {f"takes {kind}" for kind in kinds}
    return {NULLABLE if kind == "null" else f"gives {kind}" for kind in kinds}


def to_text(surface):
    lines = [f"{_name(entry)}: {'; '.join(sorted(surface[entry]))}" for entry in sorted(surface)]
    return "\n".join([f"# Written by `{COMMAND}`.", *map(str.rstrip, lines), ""])


def from_text(text):
    lines = (f"{line} ".partition(": ") for line in text.splitlines() if not line.startswith("#"))
    return {
        tuple(name.split(" > ")): set(filter(None, traits.strip().split("; ")))
        for name, _, traits in lines
    }


def read(folder):
    return from_text((folder / SURFACE).read_text("utf-8"))


def breaks(then, now):
    """What worked with the surface `then`, and does not with `now`."""
    found = []
    for entry in sorted(then.keys() | now.keys()):
        has_parent = entry[:-1] in then and entry[:-1] in now
        if entry not in now:
            if has_parent or entry[:-1] not in then:
                found.append(f"{_name(entry)} is gone")
        elif entry in then:
            found += [f"{_name(entry)}: {change}" for change in _changes(then[entry], now[entry])]
        elif has_parent and REQUIRED in now[entry]:
            found.append(f"{_name(entry)} is new and required")
    return found


def additions(then, now):
    return [
        f"{_name(entry)}: {'; '.join(sorted(now[entry] - then.get(entry, set())))}"
        for entry in sorted(now)
        if entry not in then or now[entry] - then[entry]
    ]


def require_kept(folder, now):
    if found := breaks(read(folder), now):
        advice = f"Release {folder.name} promised these. Put them back, beside anything new:"
        raise BrokenPromiseError("\n  ".join([advice, *found]))


def require_recorded(folder, now):
    if found := additions(read(folder) if (folder / SURFACE).exists() else {}, now):
        advice = f"This would be public for good. Make it private, or record it with `{COMMAND}`:"
        raise AssertionError("\n  ".join([advice, *found[:50]]))


def record(folder, now):
    """Refuses to lose what any release has recorded, the folder's own included."""
    for each in recorded(folder.parent):
        if (each / SURFACE).exists():
            require_kept(each, now)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SURFACE).write_text(to_text(now), "utf-8")


def _changes(then, now):
    lost = sorted(trait for trait in then - now - _DEMANDS if not _is_implied(trait, now))
    if lost:
        yield f"was [{'; '.join(lost)}], is [{'; '.join(sorted(now))}]"
    yield from (f"now {demand}" for demand in sorted((now - then) & _DEMANDS))


def _is_implied(trait, now):
    """It may come to take more than it did, and to say more exactly what it gives."""
    if trait.startswith("gives"):
        return any(re.fullmatch(re.escape(trait).replace(ANYTHING, ".+"), each) for each in now)
    return any(
        re.sub(f"^takes {narrow}", f"takes {wide}", trait) in now
        for narrow, wider in _WIDER.items()
        for wide in wider
    )


def _name(entry):
    return " > ".join(entry)
