"""A blob's digest and its stored form, with a key and without.

A sealed blob is a random salt and then the content in chunks, each sealed with AES-GCM under a key
made from the salt and the digest. A chunk's nonce holds its number and whether it is the last, so
chunks cannot be moved, dropped or taken from another blob.
"""

import hashlib
import hmac
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pydantic import SecretStr

from stepwell.blobs.storage import CHUNK_BYTES
from stepwell.core.errors import InvalidInputError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEYED = "k"
"""Starts the digest of a sealed blob. No hexadecimal digit is a k."""
_SALT_BYTES = _TAG_BYTES = 16
_SAME_KEY = "Set STEPWELL_ENCRYPTION_KEY to the key that it was written with"


class Digest:
    """SHA-256, or with a key an HMAC, against which nobody can test a guess at the content."""

    def __init__(self, key: bytes | None) -> None:
        self._prefix = _KEYED if key else ""
        self._hash = hmac.new(key, digestmod="sha256") if key else hashlib.sha256()
        self.update = self._hash.update

    def __str__(self) -> str:
        return self._prefix + self._hash.hexdigest()


class Sealer:
    def __init__(self, key: SecretStr | None) -> None:
        secret = key and key.get_secret_value().encode(errors="surrogateescape")
        self._digest_key = hmac.digest(secret, b"stepwell blob names", "sha256") if secret else None
        self._key = hmac.digest(secret, b"stepwell blobs", "sha256") if secret else b""

    def digest(self) -> Digest:
        return Digest(self._digest_key)

    def seal(self, digest: str, content: Iterable[bytes]) -> Iterator[bytes]:
        if not self._key:
            yield from content
            return
        yield (salt := os.urandom(_SALT_BYTES))
        cipher = self._cipher(digest, salt)
        for number, (chunk, is_last) in enumerate(_cut(content, CHUNK_BYTES)):
            yield cipher.encrypt(_nonce(number, is_last), chunk, None)

    def open(self, digest: str, stored: Iterator[bytes]) -> Iterator[bytes]:
        """The content. Of a damaged blob, the last chunk never comes."""
        if not digest.startswith(_KEYED):
            return _verified(digest, stored)
        if not self._key:
            raise InvalidInputError("The file is encrypted, and no key is set.", f"{_SAME_KEY}.")
        return self._decrypted(digest, stored)

    def _decrypted(self, digest: str, stored: Iterator[bytes]) -> Iterator[bytes]:
        from cryptography.exceptions import InvalidTag

        head = b""
        while len(head) < _SALT_BYTES and (more := next(stored, b"")):
            head += more
        salt, rest = head[:_SALT_BYTES], itertools.chain([head[_SALT_BYTES:]], stored)
        cipher = self._cipher(digest, salt)
        for number, (chunk, is_last) in enumerate(_cut(rest, CHUNK_BYTES + _TAG_BYTES)):
            try:
                yield cipher.decrypt(_nonce(number, is_last), chunk, None)
            except InvalidTag:
                raise InvalidInputError(
                    f"Blob {digest} cannot be decrypted: the key is wrong, or it was altered.",
                    f"{_SAME_KEY}, or restore the blob from a backup.",
                ) from None

    def _cipher(self, digest: str, salt: bytes) -> "AESGCM":
        # Imported late, since a client without a key never needs it.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(hmac.digest(self._key, salt + digest.encode(), "sha256"))


def _nonce(number: int, is_last: bool) -> bytes:
    return number.to_bytes(11) + bytes([is_last])


def _verified(digest: str, stored: Iterable[bytes]) -> Iterator[bytes]:
    found = Digest(None)
    for chunk, is_last in _cut(stored, CHUNK_BYTES):
        found.update(chunk)
        if is_last and str(found) != digest:
            raise InvalidInputError(
                f"Blob {digest} is damaged: its content has another digest.",
                "Restore the blob from a backup, or put the file again.",
            )
        yield chunk


def _cut(pieces: Iterable[bytes], size: int) -> Iterator[tuple[bytes, bool]]:
    """Chunks of `size` bytes, each with whether it is the last. That one may be shorter."""
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) > size:
            yield bytes(held[:size]), False
            del held[:size]
    yield bytes(held), True
