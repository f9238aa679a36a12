"""Text: the one place where it is made from a file's bytes, and its size in tokens."""

import codecs
import re
import unicodedata

from stepwell.core.errors import InvalidInputError

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WESTERN = "cp1252"
_LATIN = (_WESTERN, "cp1250", "cp1254", "cp1257", "mac-roman")
_EAST_ASIAN = ("cp932", "euc-jp", "gb18030", "big5", "cp949")
_OTHER_SCRIPTS = ("cp874", "cp1251", "cp1253", "cp1255", "cp1256", "koi8-r")
_DECLARATION = re.compile(
    rb"""(?:<meta[^>]+charset|<\?xml[^>]+encoding|#.*coding)[=:]\s*["']?([\w-]+)"""
)
_JAPANESE_ESCAPE = b"\x1b$B"
_CONTROLS = re.compile(r"[\x00-\x07\x0e-\x19\x1c-\x1f]")
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
# A few accents tell the detector little, and a toss-up is most often Windows-1252.
_WESTERN_HEAD_START = 0.05
_CAPITAL_INSIDE_WORD = re.compile(rb"[a-z][\x83\x88\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]")
_PUNCTUATION = set("\u2018\u2019\u201c\u201d\u2013\u2014\u2026\u2022\u20ac\xa0".encode(_WESTERN))
_RARE_IN_THE_WEST = re.compile(rb"[\x81\x83\x86-\x90\x98-\x9f]")

# What a tokenizer seldom splits further: a short word, a few capitals or digits, one sign.
_ASCII_TOKEN = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[0-9]{1,2}| {2,8}|[\x00-\x1f!-\x7f]")


def estimate_tokens(text: str) -> int:
    """About what a chat model would count, erring high. Joined lines cost no more than apart."""
    beyond_ascii = len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return len(_ASCII_TOKEN.findall(text)) + (beyond_ascii + 1) // 2


def decode_text(data: bytes, name: str) -> str:
    """Read text however it was saved: it comes back composed, unmarked, with `\\n` line ends."""
    try:
        text = _as_certain(data)
        if text is None:
            text = data.decode(_legacy_encoding(data))
    except UnicodeError as error:
        raise InvalidInputError(
            f"{name} cannot be read as text: {error}.", "Save it again as UTF-8."
        ) from None
    text = text.rstrip("\0\x1a")  # Padding, and the end-of-file mark of DOS.
    if len(_CONTROLS.findall(text)) > 1 + len(text) // 50:
        raise InvalidInputError(f"{name} holds binary data, not text.", "Save it as UTF-8 text.")
    return clean_text(text)


def guessed_encoding(data: bytes) -> str | None:
    """The encoding that `decode_text` had to guess for these bytes, if it had to."""
    return _legacy_encoding(data) if _as_certain(data) is None else None


def clean_text(text: str) -> str:
    """Composed characters and `\\n` line ends, without marks, NULs or halves of a character."""
    # Joined files carry byte-order marks in their middle too.
    text = text.replace("\ufeff", "").replace("\0", "")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def _as_certain(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if wide := _unmarked_utf16(data):
        return data.decode(wide)
    if _JAPANESE_ESCAPE in data and data.isascii():
        return data.decode("iso2022_jp_ext")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _patched_utf8(data) or _as_declared(data)


def _unmarked_utf16(data: bytes) -> str | None:
    """In UTF-16, the zero bytes of spaces and line ends all fall on one side."""
    sample = data[:65536].rstrip(b"\0")
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(data) % 2 or max(even, odd) <= max(3 * min(even, odd), len(sample) // 20):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _patched_utf8(data: bytes) -> str | None:
    """UTF-8 into which someone pasted a few Windows-1252 characters."""
    text = data.decode(errors="surrogateescape")
    strays = len(_STRAY_BYTE.findall(text))
    sound = len(text) - len(text.encode("ascii", "ignore")) - strays
    if sound < 2 * strays and not data.startswith(codecs.BOM_UTF8):
        return None
    return _STRAY_BYTE.sub(
        lambda stray: stray[0].encode(errors="surrogateescape").decode(_WESTERN), text
    )


def _as_declared(data: bytes) -> str | None:
    """By the encoding that a web page or a source file names, unless that is a common default."""
    declared = _DECLARATION.search(data[:2000])
    try:
        encoding = codecs.lookup(declared[1].decode()).name if declared else "utf-8"
        return (
            None if encoding.startswith("utf") or encoding == "iso8859-1" else data.decode(encoding)
        )
    except (LookupError, UnicodeError):
        return None


def _legacy_encoding(data: bytes) -> str:
    import chardet

    # Only lines beyond ASCII say anything, and in a long file they may come late.
    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())[:200_000]
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if set(b"".join(runs)) <= _PUNCTUATION:
        return _WESTERN
    accents_only = sum(map(len, runs)) <= 2 * len(runs)
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        prefer_superset=True,
        include_encodings=_EAST_ASIAN + (_LATIN if accents_only else (_WESTERN, *_OTHER_SCRIPTS)),
    )
    scores = {codecs.lookup(x["encoding"]).name: x["confidence"] for x in guesses if x["encoding"]}
    if not scores:
        raise UnicodeError("its bytes are not text")
    # Shift JIS can pass for accents, as half of its second bytes are ASCII. Its jumbles cannot.
    if "cp932" in scores and any(len(run) > 2 and _RARE_IN_THE_WEST.search(run) for run in runs):
        scores = {name: scores[name] for name in scores if name not in _LATIN}
    elif accents_only and not _CAPITAL_INSIDE_WORD.search(sample):
        scores[_WESTERN] = scores.get(_WESTERN, -1) + _WESTERN_HEAD_START
    return max(scores, key=scores.__getitem__)
