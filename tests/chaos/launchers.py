"""What a process does before it becomes `stepwell`. The product has no switch or hook for these."""

import asyncio
import itertools
import os
import signal
from collections import Counter
from typing import Literal, NamedTuple

from stepwell.db import scripts
from stepwell.db.database import Database
from stepwell.graphs.journal import effect_calls
from tests.chaos import archive, ledger, witness
from tests.chaos.ledger import note

SAFEGUARDS = {
    "epoch": ("fence.lua", "error(redis.error_reply('FENCED'))"),
    "journal": ("journal.lua", "redis.call('HSET', key(run, 'journal'), entry.id, entry.packed)"),
    "signal": (
        "signals.lua",
        "redis.call('ZREM', mailbox(signal.address), signal.id)\n"
        "  redis.call('HSET', signal_key(signal.id), 'state', 'taken', 'run', run.id)",
    ),
}
_UPKEEP = ("heartbeat", "renew", "slots", "begin_move")
_SLOW_SECONDS = 0.05


class Point(NamedTuple):
    side: Literal["before", "after"]
    write: str
    """A script's name, but `intent` or `result` for the journal's."""
    nth: int = 1

    def __str__(self):
        return f"{self.side} {self.write} {self.nth}"


def watched(without=None):
    witness.watch()
    archive.watch()
    if without:
        _rewrite(*SAFEGUARDS[without], "")


def _rewrite(file, old, new):
    expand = scripts._expand

    def expand_rewritten(path, seen):
        source = expand(path, seen)
        if source and path.name == file:
            assert old in source, f"{file} no longer holds {old}"
            return source.replace(old, new)
        return source

    scripts._expand = expand_rewritten


def dying(point, by=signal.SIGKILL, without=None):
    """Signals itself at `point`. With none, each write is only counted in the ledger."""
    watched(without)
    call, counts, in_flight = Database.call, Counter(), Counter()

    async def call_or_die(database, script, keys, *arguments):
        write = _name(script, arguments)
        if not witness.is_write(script) or write in _UPKEEP:
            return await call(database, script, keys, *arguments)
        note("wrote", write)
        counts[write] += 1
        nth = counts[write]
        if point == ("before", write, nth):
            # Whatever fails to wait for this write gets the time to run ahead of it.
            await asyncio.sleep(_SLOW_SECONDS)
            while in_flight.total():
                await asyncio.sleep(0.001)
            os.kill(os.getpid(), by)
        in_flight[write, nth] = 1
        try:
            reply = await call(database, script, keys, *arguments)
        finally:
            del in_flight[write, nth]
        if point == ("after", write, nth):
            os.kill(os.getpid(), by)
        return reply

    Database.call = call_or_die


def dying_after(kind, name, without=None):
    """Kills itself once it has put that line in the ledger."""
    watched(without)
    append = ledger._append

    def append_or_die(path, *line):
        append(path, *line)
        if line[:2] == (kind, name):
            os.kill(os.getpid(), signal.SIGKILL)

    ledger._append = append_or_die


def taking_losses_for_refusals():
    watched()
    effect_calls.evidence_in = lambda *_: "refused"


def _name(script, arguments):
    if script.path.stem == "journal":
        return "intent" if arguments[2] else "result"
    return script.path.stem


def losing_replies():
    """Each script runs twice, and only its second reply arrives."""
    watched()
    # The wake-ups go with the first reply, and each would cost the test three seconds.
    _rewrite("line.lua", "RESEND_MS = 3000", "RESEND_MS = 50")
    call, receipts = Database.call, itertools.count()

    async def call_twice(database, script, *arguments):
        if script.path.stem == "receive":  # If it lost every wake-up, no run could ever start.
            wakeups = await call(database, script, *arguments)
            return wakeups if wakeups and next(receipts) % 2 else []
        if script.path.stem != "reconcile":  # Whose replies make up for the lost wake-ups.
            await call(database, script, *arguments)
        return await call(database, script, *arguments)

    Database.call = call_twice
