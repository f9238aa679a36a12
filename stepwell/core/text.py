"""Text: the one place where it is made from a file's bytes, and its size in tokens."""

import re
import unicodedata

from stepwell.core.errors import InvalidInputError

# What people's editors and spreadsheets write. Each further one would win some short files wrongly.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp874", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("iso8859-15", "koi8-r", "mac-roman"),
    *("cp932", "euc_jis_2004", "iso2022_jp_2", "gb18030", "big5hkscs", "cp949"),
)
_TOSS_UP = 0.05
_CONTROLS = re.compile(r"[\x00-\x07\x0e-\x19\x1c-\x1f]")

# What a tokenizer seldom splits further: a short word, a few capitals or digits, one sign.
_ASCII_TOKEN = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[0-9]{1,2}| {2,8}|[\x00-\x1f!-\x7f]")


def estimate_tokens(text: str) -> int:
    """About what a chat model would count, erring high. Joined lines cost no more than apart."""
    beyond_ascii = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return len(_ASCII_TOKEN.findall(text)) + (beyond_ascii + 1) // 2


def decode_text(data: bytes, name: str) -> str:
    """Read text however it was saved: it comes back composed, unmarked, with `\\n` line ends."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeError as error:
        raise InvalidInputError(
            f"{name} cannot be read as text: {error}.", "Save it again as UTF-8."
        ) from None
    text = text.rstrip("\0\x1a")  # Padding, and the end-of-file mark of DOS.
    if len(_CONTROLS.findall(text)) > 1 + len(text) // 50:
        raise InvalidInputError(f"{name} holds binary data, not text.", "Save it as UTF-8 text.")
    return clean_text(text)


def encoding_of(data: bytes) -> str:
    import chardet

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"  # A text that begins "BMW" is taken for a bitmap.
    if found["confidence"] < _TOSS_UP and encoding != "cp1252":
        raise UnicodeError("it is not UTF-8, and has too few letters to tell its encoding")
    return encoding


def clean_text(text: str) -> str:
    """Composed characters and `\\n` line ends, without marks, NULs or halves of a character."""
    # Joined files carry byte-order marks in their middle too.
    text = text.replace("\ufeff", "").replace("\0", "")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)
