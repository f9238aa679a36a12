"""Sharing between the values of a thread.

Any long segment of a value's JSON is a *part*, named by the digest of its text and stored once.
A list or dict is cut into at most eight ranges, and each range likewise, so appending to a list
of any length adds the new items and a few short parts along its right edge.

The text of a conversation's blocks is seldom at hand, so a part that spans blocks is named by its
own text and its children's digests.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import filterfalse, starmap
from typing import Any, NamedTuple

from stepwell.core.json.plain import Json, to_json
from stepwell.core.json.spans import Conversation, Group, Span
from stepwell.core.process import budget
from stepwell.runtime.archive.packs import LARGE_BYTES, Packs, is_pointer
from stepwell.runtime.checkpoints.recent import Reading
from stepwell.runtime.fence import Fence
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.pieces import (
    HOLE,
    Piece,
    children_of,
    concatenate,
    outline,
    seal,
    unseal_one,
)

_FAN_OUT = 8
_PART_BYTES = 256
_TEXT_SLICE_BYTES = 4096
_LONG_SLICE_BYTES = _TEXT_SLICE_BYTES * _FAN_OUT
# Each level encodes its text again, so what lies deeper is cut as mere text.
_DEEPEST_CUT = 16


class Part(NamedTuple):
    digest: bytes
    sealed: bytes


Put = Callable[[bytes, Iterable[Part]], Awaitable[bool]]


class Splitter:
    """Cuts the values of one write into parts, skipping those that are `known` to be stored."""

    def __init__(self, cipher: Cipher, known: set[bytes]) -> None:
        self._cipher = cipher
        self._known = known
        self.new: dict[bytes, Piece] = {}
        self.relied_on: set[bytes] = set()

    def split(self, value: Json) -> Piece:
        """A short piece that stands for `value`."""
        if value.text and value.size < _PART_BYTES:
            return Piece(value.text)
        return self._value(value.data, value.text, depth=0)

    def digest_of(self, span: Span) -> bytes:
        return span.noted(self._cipher.fingerprint, lambda: self._cipher.digest(span.text))

    def rely_on(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self.new.pop(digest, None)
            self.relied_on.add(digest)

    async def store(self, packs: Packs, thread: str, fence: Fence, put: Put) -> bool:
        """Call a script that takes `relied_on` and `parts`."""
        relied_on = b"".join(self.relied_on)
        new = {digest: seal(self._cipher, [piece]) for digest, piece in self.new.items()}
        if not new:
            return await put(relied_on, ())
        async with packs.packing(thread, fence, new) as parts:
            return await put(relied_on, starmap(Part, parts.items()))

    def _share(
        self, text: bytes | None, cut: Callable[[], Piece], *, in_dict: bool = False
    ) -> Piece:
        """There is no `text` for what holds a conversation."""
        if text is None:
            piece = cut()
            digest = self._cipher.digest(outline(piece))
            shared = self._part(digest, lambda: piece, in_dict)
            if digest in self.relied_on:  # If it is stored, so is all below it.
                self.relied_on.difference_update(piece.children)
            return shared
        if len(text) < _PART_BYTES:
            return Piece(text)
        return self._part(self._cipher.digest(text), cut, in_dict)

    def _part(self, digest: bytes, cut: Callable[[], Piece], in_dict: bool = False) -> Piece:
        if digest in self._known:
            self.relied_on.add(digest)
        elif digest not in self.new:
            piece = cut()
            # A mere wrapping of one part joins its dict, so a message is two parts and not four.
            if in_dict and len(piece.children) == 1 and len(piece.template) < _PART_BYTES:
                return piece
            self.new[digest] = piece
        return Piece(HOLE, (digest,))

    def _value(self, value: Any, text: bytes | None, depth: int, *, in_dict: bool = False) -> Piece:
        if not isinstance(value, list | dict | Conversation) or depth == _DEEPEST_CUT:
            return self._text(text or to_json(value))

        def cut() -> Piece:
            if isinstance(value, dict):
                inside = self._ranges(dict, list(value.items()), depth + 1)
                return Piece(b"{%b}" % inside.template, inside.children)
            if isinstance(value, list):
                inside = self._ranges(list, value, depth + 1)
            else:
                inside = self._blocks(value.groups, depth + 1)
            return Piece(b"[%b]" % inside.template, inside.children)

        return self._share(text, cut, in_dict=in_dict)

    def _ranges(self, kind: type, members: Sequence[Any], depth: int) -> Piece:
        ranges = _slices(members, shortest=1)
        return concatenate((self._range(kind, each, depth) for each in ranges), b",")

    def _range(self, kind: type, members: Sequence[Any], depth: int) -> Piece:
        text = Json.of(kind(members)).text
        text = text and text[1:-1]
        if len(members) > 1:
            cut = partial(self._ranges, kind, members, depth)
            return self._share(text, cut, in_dict=kind is dict)
        if kind is list:
            return self._value(members[0], text, depth)
        key, value = members[0]
        label = to_json({key: 0})[1:-2]
        piece = self._value(value, text and text[len(label) :], depth, in_dict=True)
        return Piece(label + piece.template, piece.children)

    def _blocks(self, groups: Sequence[Group], depth: int) -> Piece:
        """As `_ranges`, and with the same bounds."""
        pieces = [
            self._share(None, partial(self._blocks, each, depth))
            if len(each) > 1
            else self._block(each[0], depth)
            for each in _slices(groups, shortest=1)
        ]
        return concatenate(pieces, b",")

    def _block(self, group: Group, depth: int) -> Piece:
        if isinstance(group, list):
            return self._range(list, group, depth)
        return self._part(self.digest_of(group), lambda: self._ranges(list, group.items, depth))

    def _text(self, text: bytes, *, is_large: bool = False) -> Piece:
        """A large text's whole slices are longer, since each leaves a pointer in Redis."""
        if len(text) <= _TEXT_SLICE_BYTES or (is_large and len(text) == _LONG_SLICE_BYTES):
            return self._share(text, lambda: Piece(text))
        share = partial(self._text, is_large=is_large or len(text) >= LARGE_BYTES)
        return self._share(
            text, lambda: concatenate(map(share, _slices(text, _TEXT_SLICE_BYTES)), b"")
        )


def _slices(whole: Sequence[Any], shortest: int) -> list[Any]:
    """At most eight slices, whose bounds stay where they are when `whole` grows."""
    span = shortest
    while span * _FAN_OUT < len(whole):
        span *= _FAN_OUT
    return [whole[start : start + span] for start in range(0, len(whole), span)]


class Parts:
    """Parts as a script returned them: a digest, then its part, and so on."""

    def __init__(
        self, cipher: Cipher, packs: Packs, reply: Sequence[bytes], reading: Reading | None = None
    ) -> None:
        """The reply lacks the descendants of the parts whose texts `reading` holds."""
        self._cipher, self._packs, self._reading = cipher, packs, reading
        self.sealed = dict(zip(reply[::2], reply[1::2], strict=True))
        self._opened: dict[bytes, Piece] = {}
        self._has_pointers = any(map(is_pointer, reply[1::2]))

    def stored(self) -> set[bytes]:
        """Their digests, and those of the children that were left out."""
        held = self._reading.holds(self.sealed) if self._reading else ()
        parts = filterfalse(is_pointer, map(self.sealed.__getitem__, held))
        return {*self.sealed, *(it for part in parts for it in children_of(part))}

    async def join(self, piece: Piece) -> bytes:
        """The text that `piece` stands for, once the request has been charged for parsing it."""
        if self._has_pointers and (pointers := self._pointers_below(piece)):
            self.sealed |= await self._packs.fetch(pointers)
        segments: list[bytes] = []
        size = self._fill(piece, segments)  # Parts that repeat can make it far more than was read.
        if self._reading:
            self._reading.keep()
        await budget.charge(size)
        text = b"".join(segments)
        await budget.charge_json(text, paid=size)
        return text

    def _pointers_below(self, piece: Piece) -> dict[bytes, bytes]:
        pointers, seen, ahead = {}, set(), list(piece.children)
        while ahead:
            if (digest := ahead.pop()) in seen or (self._reading and self._reading.has(digest)):
                continue
            seen.add(digest)
            if is_pointer(part := self.sealed[digest]):
                pointers[digest] = part
            else:
                ahead += children_of(part)
        return pointers

    def _fill(self, piece: Piece, segments: list[bytes]) -> int:
        """Append its text, and give that text's size."""
        if not piece.children:
            segments.append(piece.template)
            return len(piece.template)
        first, *rest = piece.template.split(HOLE)
        segments.append(first)
        size = len(piece.template) - len(rest)
        for digest, after in zip(piece.children, rest, strict=True):
            size += self._fill_with(digest, segments)
            segments.append(after)
        return size

    def _fill_with(self, digest: bytes, segments: list[bytes]) -> int:
        reading, start = self._reading, len(segments)
        if reading and (text := reading.text_of(digest)):
            segments.append(text)
            return len(text)
        if not (piece := self._opened.get(digest)):
            piece = self._opened[digest] = unseal_one(self._cipher, self.sealed[digest])
        size = self._fill(piece, segments)
        if reading and piece.children and reading.wants(size):
            segments[start:] = [reading.add(digest, b"".join(segments[start:]))]
        return size
