"""Taking over what release 0.1.0 recorded. It knew calls by less, and so by other keys.

The first call that such a record fits gets it for good, as an entry under its own key.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from stepwell.core.errors import describe
from stepwell.core.json.plain import fingerprint, url_safe
from stepwell.core.loops import block_on
from stepwell.graphs.host import Entry
from stepwell.graphs.journal import failures
from stepwell.graphs.journal.evidence import evidence_in
from stepwell.graphs.journal.identity import Identity

if TYPE_CHECKING:
    from stepwell.graphs.journal.calls import Call


def adopt_entry(call: "Call", *identity: object) -> None:
    """For an effect or a child run."""
    _adopt(call, _keys(call, call.attempt.calls.entries.__contains__, identity))


def adopt_ask(call: "Call", *question: object) -> None:
    asked = call.journal.format_1_pauses
    _adopt(call, _keys(call, lambda key: fingerprint(key, 0) in asked, ("ask", *question)))


def adopt_timer(call: "Call") -> None:
    _adopt(call, _keys(call, call.journal.format_1_pauses.__contains__, ("timer",)))


def adopt_interrupt(call: "Call", value: object, id_at: Callable[[int], str]) -> None:
    """It had the id of its position in the step. The run's log says what each asked."""
    asked = call.journal.format_1_pauses
    ids = itertools.takewhile(asked.__contains__, map(id_at, itertools.count()))
    known = functools.partial(Identity, call.attempt.viewpoint)
    _adopt(call, (id for id in ids if known(asked[id]).digest == known(url_safe(value)).digest))


def _keys(
    call: "Call", exists: Callable[[str], bool], identity: tuple[object, ...]
) -> Iterator[str]:
    stem = call.attempt.calls.stem(*identity)
    yield from itertools.takewhile(exists, (f"{stem}-{count}" for count in itertools.count()))


def _adopt(call: "Call", keys: Iterator[str]) -> None:
    if not call.journal.is_format_1 or call.recorded:
        return
    calls = call.attempt.calls
    taken = {entry.former for entry in list(calls.entries.values())}
    if key := calls.take_key_among(call.attempt.holder, (key for key in keys if key not in taken)):
        entries = [call.changed(former=key)]
        if old := calls.entries.get(key):
            entries = [_migrated(call, old), replace(old, replaced=True)]
        block_on(call.loop, call.journal.write(*entries))


def _migrated(call: "Call", old: Entry) -> Entry:
    kept = ("state", "calls", "result", "failures", "retries", "replaced")
    entry = call.changed(former=old.id, **{name: getattr(old, name) for name in kept})
    if old.state != "failed":
        return entry
    error = failures.restore(old.failures[-1], call.attempt.host)
    cause = "" if evidence_in(error) == "refused" else failures.as_cause(describe(error))
    # A step inside another may have used up its retries, and its caller gone on.
    return replace(entry, cause=cause, given_up=1)
