"""The words by which an error is known again, without what differs from one time to the next."""

import re

from stepwell.core.json.tool_results import STDERR
from stepwell.improve.extraction.paths import key_of
from stepwell.improve.extraction.sources.recordings import Call
from stepwell.improve.redaction import Redaction

_MARK = re.compile(r"\[[a-z]+\]")
_PLAIN_WORD = r"(?:[^\W\d]+(?:[-'][^\W\d]+)?|[45]\d\d)(?![\w/@-]|\.\w)"
_PHRASE = re.compile(rf"(?<![\w./:@-]){_PLAIN_WORD}(?: {_PLAIN_WORD}){{0,5}}")
_SAYS_NOTHING = re.compile(
    r"(?:(?:error|errors|exception|failed|message|code|status|detail|ok|true|false|null|client"
    r"|server|http|for|url|the|an?|exit|RuntimeError|ValueError|HTTPStatusError|HTTPError) ?)+",
    re.IGNORECASE,
)
_CLASS = re.compile(r"\w+(?:Error|Exception)")
_FRAMES = re.compile(r"Traceback \(most recent call last\):(?:\n .*)*")
_CHARACTERS = 500


def phrase_of(call: Call, redaction: Redaction) -> str:
    # A script's ordinary output, and a traceback's frames, are the same whatever went wrong.
    complaint = _FRAMES.split(call.text.rpartition(STDERR)[2])[-1]
    text = _MARK.sub("|", redaction.text(complaint)[:_CHARACTERS])
    for word in set(
        re.findall(r'(?<=")\w[\w .-]*(?="(?!:))', key_of(call.arguments)[:_CHARACTERS])
    ):
        text = re.sub(rf"\b{re.escape(word)}\b", "|", text)
    phrases = [
        p for p in _PHRASE.findall(text) if not _SAYS_NOTHING.fullmatch(p) and p in call.text
    ]
    # An exception's message says more than its class, and several words more than one.
    return min(
        phrases,
        key=lambda p: (bool(_CLASS.fullmatch(p)), " " not in p and "_" not in p),
        default="",
    )
