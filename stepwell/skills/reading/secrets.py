"""Credentials left in a skill's files, which publishing would store for good."""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

from stepwell.core.errors import InvalidInputError
from stepwell.core.text import decode_text
from stepwell.skills.reading.names import storable

# Each begins with a literal, which lets the search skip quickly through large files.
_TOKENS = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("a private key", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?!(?:\\n|\s)*\.\.)"),
        ("an AWS access key", r"A[KS]IA[0-9A-Z]{16}\b"),
        ("a GitHub token", r"gh[pousr]_[A-Za-z0-9]{30,}"),
        ("a GitHub token", r"github_pat_\w{40,}"),
        ("a GitLab token", r"glpat-[\w-]{20,}"),
        ("a Slack token", r"xox[abprs]-\d[\w-]{10,}"),
        ("a Slack webhook", r"hooks\.slack\.com/services/T\w+/B\w+/\w{20,}"),
        ("a Google API key", r"AIza[\w-]{35}"),
        ("a Hugging Face token", r"hf_[A-Za-z0-9]{34,}"),
        ("an API key", r"sk(?<![\w-]sk)(?:-|_live_)(?=[\w-]{0,200}\d)[\w-]{20,}"),
        ("a signed token", r"eyJ(?<![\w-]eyJ)[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"),
    )
]
_URL_PASSWORD = re.compile(r"://[^\s:/@]{0,100}:([^\s:/@]{6,200})@(?!localhost|127\.0\.0\.1)")
_ASSIGNMENT = re.compile(
    r"(?:(?:password|passwd|secret|token|(?:api|access|secret)[_ -]?key)[\"']? ?[:=] ?|bearer )"
    r"[\"'`]?([\w+/=!@#%^&*-]{10,200})(?![\w.(\[])",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[$<{*]|%s|\.\.\.|x{5}|0{8}|your|example|change|placeholder|dummy|sample|redacted"
    r"|^(?:my|db)?[_-]?(?:pass(?:word)?|secret|token|postgres)\d*$",
    re.IGNORECASE,
)
_KEY_BLOCK = re.compile(
    r"(?s)-----BEGIN ([A-Z ]{0,20}PRIVATE KEY).{0,20000}?-----END \1[A-Z ]*-----"
)
_FILLER = re.compile(r"(.)\1{9}|your", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8
_SHOWN = 5


def find_secrets(files: Mapping[str, bytes]) -> list[str]:
    """Where each is, and never what: reports end up in logs."""
    found: list[str] = []
    for name, content in files.items():
        try:
            text = decode_text(content, name) if _is_text(content) else ""
        except InvalidInputError:
            continue
        lines: dict[int, str] = {}
        for kind, at, _ in secret_spans(text):
            lines.setdefault(text.count("\n", 0, at) + 1, kind)
            if len(lines) == _SHOWN:
                break
        found += [
            f"Secret: {storable(name)}, line {line} seems to hold {kind}. Whoever can read "
            "the library would see it; read it from the environment instead."
            for line, kind in sorted(lines.items())
        ]
    return found[:_SHOWN]


def without_secrets(content: bytes) -> bytes:
    """The file with `[secret]` in place of each one, and every other byte as it was."""
    text = _KEY_BLOCK.sub("[secret]", content.decode("latin-1"))
    for secret in sorted({text[start:end] for _, start, end in secret_spans(text)}, key=len)[::-1]:
        text = text.replace(secret, "[secret]")
    return text.encode("latin-1")


def masked(text: str) -> str:
    """Without what looks like a secret, or is one of this process's environment."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            for form in (value, quote_plus(os.fsencode(value)), quote(os.fsencode(value))):
                text = text.replace(form, "[secret]")
    return without_secrets(text.encode(errors="replace")).decode(errors="replace")


def _is_text(content: bytes) -> bool:
    return b"\0" not in content[:1024] or content.startswith((b"\xff\xfe", b"\xfe\xff"))


def secret_spans(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each secret. Spans may overlap."""
    for kind, pattern in _TOKENS:
        yield from ((kind, *m.span()) for m in pattern.finditer(text) if not _FILLER.search(m[0]))
    for match in _URL_PASSWORD.finditer(text):
        if not _PLACEHOLDER.search(match[1]):
            yield "a password in a URL", *match.span(1)
    for match in _ASSIGNMENT.finditer(text):
        if _looks_random(match[1]) and not _PLACEHOLDER.search(match[1]):
            yield "a password or key", *match.span(1)


def _looks_random(value: str) -> bool:
    """Names of variables have few digits, and those at the end of a word."""
    return len(set(value)) >= 8 and re.search(r"\d[A-Za-z!@#%^&]", value) is not None
