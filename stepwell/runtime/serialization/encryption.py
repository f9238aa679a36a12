"""Optional encryption of what is stored in Redis."""

import hashlib
import hmac
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import SecretStr

from stepwell.core.errors import InvalidInputError

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import CipherProtocol

DIGEST_BYTES = 16

# No UTF-8 text starts with 0xff, so only binary data can be mistaken for a sealed value.
_MARK = b"\xffSW"
_PLAIN = _MARK + b"\x00"
_AES = _MARK + b"\x01"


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
            return _AES + self._aes.encrypt(data)[1]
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
        try:
            return self._aes.decrypt("aes", data.removeprefix(_AES))
        except ValueError:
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
    def _aes(self) -> "CipherProtocol":
        # Imported late: it takes most of a second, and a client without a key never needs it.
        from Crypto.Cipher import AES
        from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

        # GCM opens a message in half the time of the default mode, and a thread has many.
        return EncryptedSerializer.from_pycryptodome_aes(key=self._key, mode=AES.MODE_GCM).cipher
