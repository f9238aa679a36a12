"""A surface, as text and against another.

A surface maps each entry, a path such as `("cli", "run", "--user")`, to a set of traits. Most
traits are promises, which may be gained and never lost. A demand is the reverse.
"""

import json
import re
from collections import defaultdict

from pydantic_core import to_jsonable_python

from tests.releases.surface.changelog import named_after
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
# What a result may become: a TypedDict is still a dict, and a choice of texts is still a text.
_MORE_EXACT = {
    re.escape(f"dict[str, {ANYTHING}]"): r"(dict\[str, .+\]|dict \w+)",
    re.escape("dict[str, str]"): r"(dict\[str, str\]|dict \w+)",
    re.escape("gives str") + "$": r'gives (str|".*")$',
    ANYTHING: ".+",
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
    """What worked with the surface `then`, and does not with `now`: (entry, complaint)."""
    for entry in sorted(then.keys() | now.keys()):
        has_parent = entry[:-1] in then and entry[:-1] in now
        if entry not in now:
            if has_parent or entry[:-1] not in then:
                yield entry, f"{_name(entry)} is gone"
        elif entry in then:
            for change in _changes(then[entry], now[entry]):
                yield entry, f"{_name(entry)}: {change}"
        elif has_parent and REQUIRED in now[entry]:
            yield entry, f"{_name(entry)} is new and required"


def additions(then, now):
    return [
        f"{_name(entry)}: {'; '.join(sorted(now[entry] - then.get(entry, set())))}"
        for entry in sorted(now)
        if entry not in then or now[entry] - then[entry]
    ]


def require_kept(folder, now, changelog):
    """Every other version's surface, but for what a later version gives an upgrade step."""
    for release in (each for each in recorded(folder.parent) if each != folder):
        named = named_after(release.name, changelog)
        found = [
            f"`{_own_name(entry)}`: {complaint}"
            for entry, complaint in breaks(read(release), now)
            if not named & {_own_name(entry), "(".join(entry[-2:]) + ")"}
        ]
        if found:
            advice = (
                f"Release {release.name} promised these. Put them back. If users gain from a "
                f"break, give its upgrade step in CHANGELOG.md, under Upgrading in {folder.name}, "
                "with the name in backticks as it is here:"
            )
            raise BrokenPromiseError("\n  ".join([advice, *found]))


def require_recorded(folder, now):
    then = read(folder) if (folder / SURFACE).exists() else {}
    if found := [complaint for _, complaint in breaks(then, now)] + additions(then, now):
        advice = (
            f"The surface differs from the record of {folder.name}. If that version has been "
            f"released, raise it in pyproject.toml. Then record it with `{COMMAND}`:"
        )
        raise AssertionError("\n  ".join([advice, *found[:50]]))


def record(folder, now, changelog):
    """The folder is that of the version in progress, whose earlier record promised nothing."""
    require_kept(folder, now, changelog)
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
        pattern = re.escape(trait) + "$"
        for vague, exact in _MORE_EXACT.items():
            pattern = pattern.replace(vague, exact)
        return any(re.match(pattern, each) for each in now)
    return any(
        re.sub(f"^takes {narrow}", f"takes {wide}", trait) in now
        for narrow, wider in _WIDER.items()
        for wide in wider
    )


def _name(entry):
    return " > ".join(entry)


def _own_name(entry):
    """As a user writes it. A position, a status or a list's item goes by what it belongs to."""
    last = next(part for part in reversed(entry) if re.search("[A-Za-z]", part))
    return re.sub(r"^(class|header|path|query) | [A-Z]+$", "", last)
