"""Sharing between the values of a thread.

Any long segment of a value's JSON is a *part*, named by the digest of its text and stored once.
A list or dict is cut into at most eight ranges, and each range likewise, so appending to a list
of any length adds the new items and a few short parts along its right edge.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from stepwell.core.json.plain import to_json
from stepwell.core.process import budget
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.pieces import HOLE, Piece, concatenate, seal, unseal_one

_FAN_OUT = 8
_PART_BYTES = 256
_TEXT_SLICE_BYTES = 4096
# Each level encodes its text again, so what lies deeper is cut as mere text.
_DEEPEST_CUT = 16
_THREADS_REMEMBERED = 32

KnownParts = Callable[[str], set[bytes]]


def known_parts() -> KnownParts:
    """For each recent thread, the digests last seen in Redis. Writes check what they rely on."""
    return lru_cache(_THREADS_REMEMBERED)(lambda thread: set())


class Part(NamedTuple):
    digest: bytes
    sealed: bytes


class Splitter:
    """Cuts the values of one write into parts, skipping those that are `known` to be stored."""

    def __init__(self, cipher: Cipher, known: set[bytes]) -> None:
        self._cipher = cipher
        self._known = known
        self.new: dict[bytes, Piece] = {}
        self.relied_on: set[bytes] = set()

    def split(self, value: Any, text: bytes) -> Piece:
        """A short piece that stands for `value`, whose JSON is `text`."""
        return Piece(text) if len(text) < _PART_BYTES else self._value(value, text, depth=0)

    def rely_on(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self.new.pop(digest, None)
            self.relied_on.add(digest)

    def arguments(self) -> tuple[bytes, list[Part]]:
        """The `relied_on` and the `parts` that a script takes."""
        parts = [Part(digest, seal(self._cipher, [piece])) for digest, piece in self.new.items()]
        return b"".join(self.relied_on), parts

    def _share(self, text: bytes, cut: Callable[[], Piece], *, in_dict: bool = False) -> Piece:
        if len(text) < _PART_BYTES:
            return Piece(text)
        digest = self._cipher.digest(text)
        if digest in self._known:
            self.relied_on.add(digest)
        elif digest not in self.new:
            piece = cut()
            # A mere wrapping of one part joins its dict, so a message is two parts and not four.
            if in_dict and len(piece.children) == 1 and len(piece.template) < _PART_BYTES:
                return piece
            self.new[digest] = piece
        return Piece(HOLE, (digest,))

    def _value(self, value: Any, text: bytes, depth: int, *, in_dict: bool = False) -> Piece:
        if not isinstance(value, list | dict) or depth == _DEEPEST_CUT:
            return self._text(text)

        def cut() -> Piece:
            if isinstance(value, dict):
                inside = self._ranges(dict, list(value.items()), depth + 1)
            else:
                inside = self._ranges(list, value, depth + 1)
            return Piece(text[:1] + inside.template + text[-1:], inside.children)

        return self._share(text, cut, in_dict=in_dict)

    def _ranges(self, kind: type, members: Sequence[Any], depth: int) -> Piece:
        ranges = _slices(members, shortest=1)
        return concatenate((self._range(kind, each, depth) for each in ranges), b",")

    def _range(self, kind: type, members: Sequence[Any], depth: int) -> Piece:
        text = to_json(kind(members))[1:-1]
        if len(members) > 1:
            cut = partial(self._ranges, kind, members, depth)
            return self._share(text, cut, in_dict=kind is dict)
        if kind is list:
            return self._value(members[0], text, depth)
        key, value = members[0]
        label = to_json({key: 0})[1:-2]
        piece = self._value(value, text[len(label) :], depth, in_dict=True)
        return Piece(label + piece.template, piece.children)

    def _text(self, text: bytes) -> Piece:
        if len(text) <= _TEXT_SLICE_BYTES:
            return self._share(text, lambda: Piece(text))
        return self._share(
            text, lambda: concatenate(map(self._text, _slices(text, _TEXT_SLICE_BYTES)), b"")
        )


def _slices(whole: Sequence[Any], shortest: int) -> list[Any]:
    """At most eight slices, whose bounds stay where they are when `whole` grows."""
    span = shortest
    while span * _FAN_OUT < len(whole):
        span *= _FAN_OUT
    return [whole[start : start + span] for start in range(0, len(whole), span)]


class Parts:
    """Parts as a script returned them: a digest, then its part, and so on."""

    def __init__(self, cipher: Cipher, reply: Sequence[bytes]) -> None:
        self._cipher = cipher
        self.sealed = dict(zip(reply[::2], reply[1::2], strict=True))
        self._opened: dict[bytes, Piece] = {}

    async def join(self, piece: Piece) -> bytes:
        """The text that `piece` stands for, once the request has been charged for parsing it."""
        segments: list[bytes] = []
        self._fill(piece, segments)
        size = sum(map(len, segments))  # Parts that repeat can make it far more than was read.
        await budget.charge(size)
        text = b"".join(segments)
        await budget.charge_json(text, paid=size)
        return text

    def _fill(self, piece: Piece, segments: list[bytes]) -> None:
        if not piece.children:
            segments.append(piece.template)
            return
        first, *rest = piece.template.split(HOLE)
        segments.append(first)
        for digest, after in zip(piece.children, rest, strict=True):
            if digest not in self._opened:
                self._opened[digest] = unseal_one(self._cipher, self.sealed[digest])
            self._fill(self._opened[digest], segments)
            segments.append(after)
