import hashlib

import pytest
from pydantic import SecretStr

from stepwell import InvalidInputError
from stepwell.runtime.serialization.encryption import Cipher


def keyed(key="k" * 32):
    return Cipher(SecretStr(key))


def test_without_a_key_nothing_changes():
    assert Cipher(None).seal(b'{"a":1}') == Cipher(None).open(b'{"a":1}') == b'{"a":1}'


@pytest.mark.parametrize("size", [16, 24, 32])
def test_sealed_data_is_unreadable_differs_each_time_and_opens(size):
    cipher = keyed("k" * size)

    first, second = cipher.seal(b"confidential"), cipher.seal(b"confidential")

    assert b"confidential" not in first and first != second
    assert keyed("k" * size).open(first) == b"confidential"


@pytest.mark.parametrize(
    "data", [b"", b"plain", pytest.param(keyed().seal(b"text"), id="looks sealed")]
)
def test_data_from_before_the_key_still_opens(data):
    assert keyed().open(Cipher(None).seal(data)) == data


@pytest.mark.parametrize(
    ("reader", "damage", "message"),
    [
        (Cipher(None), lambda sealed: sealed, "no key is set"),
        (keyed("x" * 32), lambda sealed: sealed, "key is wrong"),
        (keyed(), lambda sealed: sealed[:-1], "altered"),
        (keyed(), lambda sealed: sealed[:4], "altered"),
        (keyed(), lambda sealed: sealed[:3] + b"\x09" + sealed[4:], "newer Stepwell"),
    ],
)
def test_data_that_cannot_be_opened_is_a_clear_error(reader, damage, message):
    with pytest.raises(InvalidInputError, match=message):
        reader.open(damage(keyed().seal(b"confidential")))


@pytest.mark.parametrize("key", ["", "hunter2", "é" * 32])
def test_ill_sized_key_is_refused_without_being_shown(key):
    with pytest.raises(InvalidInputError, match="16, 24 or 32") as caught:
        keyed(key)

    assert "hunter2" not in str(caught.value)


def test_digest_cannot_be_guessed_without_the_key():
    guesses = {keyed("x" * 32).digest(b"yes"), hashlib.sha256(b"yes").digest()[:16]}

    assert keyed().digest(b"yes") == keyed().digest(b"yes") not in guesses
