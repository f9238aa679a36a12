"""The stored form of every value: JSON text with holes, which shared parts fill.

    format (1 byte) | number of holes (4 bytes) | a digest for each hole | sealed lines of text

The digests stay outside the seal, so that Lua can follow them without the key.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from stepwell.core.errors import InvalidInputError
from stepwell.runtime.serialization.encryption import DIGEST_BYTES, Cipher

FORMAT = 1

# JSON escapes both inside strings, so neither can be part of a value.
HOLE = b"\0"
_LINE_END = b"\n"

_HEADER = struct.Struct(">BI")


class Piece(NamedTuple):
    """Text, and the digests of the parts that go into its holes."""

    template: bytes
    children: tuple[bytes, ...] = ()


def concatenate(pieces: Iterable[Piece], separator: bytes) -> Piece:
    templates: list[bytes] = []
    children: list[bytes] = []
    for piece in pieces:
        templates.append(piece.template)
        children += piece.children
    return Piece(separator.join(templates), tuple(children))


def outline(piece: Piece) -> bytes:
    """Bytes that no other piece has, and no JSON text."""
    return b"".join([_HEADER.pack(FORMAT, len(piece.children)), *piece.children, piece.template])


def seal(cipher: Cipher, pieces: Sequence[Piece]) -> bytes:
    text, children = pieces[0] if len(pieces) == 1 else concatenate(pieces, _LINE_END)
    return b"".join([_HEADER.pack(FORMAT, len(children)), *children, cipher.seal(text)])


def unseal(cipher: Cipher, data: bytes) -> list[Piece]:
    text, children = unseal_one(cipher, data)
    digests = iter(children)
    return [Piece(line, tuple(islice(digests, line.count(HOLE)))) for line in text.split(_LINE_END)]


def unseal_one(cipher: Cipher, data: bytes) -> Piece:
    children = children_of(data)
    return Piece(cipher.open(data[_HEADER.size + len(children) * DIGEST_BYTES :]), children)


def children_of(data: bytes) -> tuple[bytes, ...]:
    if len(data) < _HEADER.size or data[0] != FORMAT:
        raise InvalidInputError(
            f"Stored state is not in format {FORMAT}, the one that this Stepwell reads.",
            "If a newer Stepwell wrote it, upgrade this one.",
        )
    if not (count := _HEADER.unpack_from(data)[1]):
        return ()
    starts = range(_HEADER.size, _HEADER.size + count * DIGEST_BYTES, DIGEST_BYTES)
    return tuple([data[at : at + DIGEST_BYTES] for at in starts])
