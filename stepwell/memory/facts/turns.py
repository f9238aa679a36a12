"""Telling the turns that are new from those that are sent again, and from forgotten ones.

A turn with a time is known by what it holds. One without is known by its place: "Yes" is an old
turn only where the list around it repeats the stored conversation.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import Match, SequenceMatcher
from itertools import takewhile
from operator import eq

from stepwell.memory.facts.messages import Conversation, Footprint, KnownTurn, Turn
from stepwell.memory.facts.records import digests_of, memory_id, micros

_CONTEXT_BLOCK = re.compile(r"<context>(?:(?!<context>).)*?</context>", re.DOTALL)
# A question and its answer may well come up twice. Three turns in a row hardly do.
_NO_CHANCE = 3


class Sending:
    """One call of `remember_turns`, without its empty turns and `<context>` blocks."""

    def __init__(self, request: Conversation) -> None:
        self._request = request
        bare = (
            turn.model_copy(update={"text": _CONTEXT_BLOCK.sub("", turn.text)})
            for turn in request.turns
        )
        self._turns = [turn for turn in bare if turn.text.strip()]

    def candidates(self) -> list[str] | None:
        """The stored turns that `identify` needs beside the forgotten ones. None means all."""
        if all(turn.at for turn in self._turns):
            return []
        # Release 0.1.0 gave a lone turn this id, and one of its runs may be replaying the call.
        return [self._id(self._turns[0], 0)] if len(self._turns) == 1 else None

    def identify(self, stored: Sequence[Footprint]) -> list[KnownTurn]:
        """The turns to keep, each under the id that it has or is to get."""
        digests = [digests_of(turn.speaker, turn.text, turn.metadata) for turn in self._turns]
        ids = self._ids(stored, [whole for _, whole in digests])
        known, unplaced = {each.id for each in stored}, _forgotten(stored, set(ids))
        return [
            KnownTurn(**dict(turn), id=id)
            for turn, id, (words, _) in zip(self._turns, ids, digests, strict=True)
            if id in known or not any(_may_be(turn, each) for each in unplaced[words])
        ]

    def _ids(self, stored: Sequence[Footprint], digests: Sequence[str]) -> list[str]:
        repeated = self._repeated(stored, digests)
        previous = stored[-1].id if stored else ""
        seen: Counter[str] = Counter()
        ids = []
        for place, turn in enumerate(self._turns):
            if turn.at:
                seen[first := self._id(turn, 0)] += 1
                id = self._id(turn, seen[first] - 1)
            elif place in repeated:
                id = repeated[place].id
            elif len(self._turns) == 1:
                id = self._id(turn, self._request.write_id)
            else:  # Named after what it follows, so that equal lists sent at once are stored once.
                id = self._id(turn, previous)
            ids.append(previous := id)
        return ids

    def _repeated(
        self, stored: Sequence[Footprint], digests: Sequence[str]
    ) -> dict[int, Footprint]:
        """The stored turn that each place in the list repeats."""
        if all(turn.at for turn in self._turns):
            return {}
        before = [each.whole for each in stored]
        blocks = _blocks(before, digests)
        replayed = {self._request.write_id, self._request.provenance.run} - {None}
        is_replay = any(each.write_id in replayed for each in stored)
        if not (is_replay or any(_is_no_chance(block, len(before)) for block in blocks)):
            blocks = _overlap(before, digests)
        return {b + n: stored[a + n] for a, b, size in blocks for n in range(size)}

    def _id(self, turn: Turn, occurrence: str | int) -> str:
        metadata = json.dumps(turn.metadata, sort_keys=True)
        said = (turn.speaker, turn.text, micros(turn.at), metadata)
        return memory_id(self._request.user, "turn", self._request.conversation, *said, occurrence)


def _blocks(before: Sequence[str], sent: Sequence[str]) -> list[Match]:
    """The sequences that both have. What follows the last stored turns is new, whatever it says."""
    tail = _tail(before, sent)
    if not _is_no_chance(tail, len(before)):
        return _sequences(before, sent)
    return [*_sequences(before[: tail.a], sent[: tail.b]), tail]


def _tail(before: Sequence[str], sent: Sequence[str]) -> Match:
    """The first of the longest sequences that end as the stored conversation does."""
    best = Match(len(before), 0, 0)
    for end in range(len(sent), 0, -1):
        if end < best.size:
            break
        size = _shared(reversed(before), (sent[n] for n in range(end - 1, -1, -1)))
        if size >= best.size:
            best = Match(len(before) - size, end - size, size)
    return best


def _sequences(before: Sequence[str], sent: Sequence[str]) -> list[Match]:
    """The sequences that both have. Their common start, often all of one, is not searched."""
    start = _shared(before, sent)
    rest = SequenceMatcher(None, before[start:], sent[start:], autojunk=False)
    later = (Match(a + start, b + start, size) for a, b, size in rest.get_matching_blocks())
    return [Match(0, 0, start), *later]


def _shared(one: Iterable[str], other: Iterable[str]) -> int:
    """The length of their common start."""
    return sum(takewhile(bool, map(eq, one, other)))


def _is_no_chance(block: Match, stored: int) -> bool:
    is_at_an_end = block.a == 0 or block.a + block.size == stored
    return block.size + is_at_an_end >= _NO_CHANCE


def _overlap(before: Sequence[str], sent: Sequence[str]) -> list[Match]:
    """Where a list of several turns begins with the last ones stored."""
    for size in range(min(len(before), _NO_CHANCE - 1) if len(sent) > 1 else 0, 0, -1):
        if before[-size:] == sent[:size]:
            return [Match(len(before) - size, 0, size)]
    return []


def _forgotten(stored: Iterable[Footprint], placed: set[str]) -> dict[str, list[Footprint]]:
    """By their words, the forgotten turns that have no place in the list."""
    by_words = defaultdict(list)
    for each in stored:
        if each.is_forgotten and each.id not in placed:
            by_words[each.words].append(each)
    return by_words


def _may_be(turn: Turn, forgotten: Footprint) -> bool:
    return turn.at is None or micros(turn.at) <= forgotten.at
