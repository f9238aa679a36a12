"""Optional encryption of what is stored in Redis."""

import hashlib
import hmac
import os
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import SecretStr

from stepwell.core.errors import InvalidInputError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

DIGEST_BYTES = 16

# No UTF-8 text starts with 0xff, so only binary data can be mistaken for a sealed value.
_MARK = b"\xffSW"
_PLAIN = _MARK + b"\x00"
_AES = _MARK + b"\x01"
"""Followed by the nonce, the tag and the ciphertext of AES-GCM."""
_NONCE_BYTES = _TAG_BYTES = 16


class Cipher:
    """Seals bytes with AES if there is a key, and leaves them as they are if there is none."""

    def __init__(self, key: SecretStr | None) -> None:
        self._key = None
        if key is not None:
            self._key = key.get_secret_value().encode(errors="surrogateescape")
            if len(self._key) not in (16, 24, 32):
                raise InvalidInputError(
                    f"STEPWELL_ENCRYPTION_KEY has {len(self._key)} bytes, and an AES key has 16, "
                    "24 or 32.",
                    "Make one with `openssl rand -base64 24`.",
                )
        self._digest_key = self._key and hmac.digest(self._key, b"stepwell digests", "sha256")
        self.fingerprint = self.digest(b"")
        """Ciphers that share it give the same digests."""

    def seal(self, data: bytes) -> bytes:
        if self._key is not None:
            nonce = os.urandom(_NONCE_BYTES)
            sealed = memoryview(self._aes.encrypt(nonce, data, None))
            return b"".join([_AES, nonce, sealed[-_TAG_BYTES:], sealed[:-_TAG_BYTES]])
        return _PLAIN + data if data.startswith(_MARK) else data

    def open(self, data: bytes) -> bytes:
        """What was sealed. Data from before there was a key opens too."""
        if not data.startswith(_MARK):
            return data
        if data.startswith(_PLAIN):
            return data.removeprefix(_PLAIN)
        if not data.startswith(_AES):
            raise InvalidInputError(
                "Stored state was encrypted by a newer Stepwell.", "Upgrade Stepwell to read it."
            )
        if self._key is None:
            raise InvalidInputError(
                "Stored state is encrypted, and no key is set.",
                "Set STEPWELL_ENCRYPTION_KEY to the key that it was written with.",
            )
        from cryptography.exceptions import InvalidTag

        tag = len(_AES) + _NONCE_BYTES
        text = tag + _TAG_BYTES
        try:
            return self._aes.decrypt(data[len(_AES) : tag], data[text:] + data[tag:text], None)
        except (InvalidTag, ValueError):
            raise InvalidInputError(
                "Stored state cannot be decrypted: the key is wrong, or the data was altered.",
                "Set STEPWELL_ENCRYPTION_KEY to the key that it was written with.",
            ) from None

    def digest(self, data: bytes) -> bytes:
        """A name for `data`. Without the key, nobody can test a guess at the content against it."""
        if self._digest_key:
            return hmac.digest(self._digest_key, data, "sha256")[:DIGEST_BYTES]
        return hashlib.sha256(data).digest()[:DIGEST_BYTES]

    @cached_property
    def _aes(self) -> "AESGCM":
        # Imported late, since a client without a key never needs it.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        assert self._key
        return AESGCM(self._key)
