"""From the bytes of a file to sections. Each parser is imported when a file first needs it."""

import importlib
from pathlib import PurePath

from stepwell.core.errors import InvalidInputError, StepwellError
from stepwell.core.text import encoding_of
from stepwell.memory.knowledge.limits import LimitError
from stepwell.memory.knowledge.sections import Content

_SUFFIXES = {
    "markdown": "md markdown mdown mdx mkd",
    "plain": "txt text rst adoc asciidoc org tex log",
    "html": "html htm xhtml",
    "pdf": "pdf",
    "docx": "docx",
    "table": "csv tsv",
    "records": "jsonl ndjson json",
    "code": (
        "py pyi js mjs cjs jsx ts tsx vue svelte css scss java kt kts scala groovy gradle clj go "
        "rs c h cc cpp cxx hpp cs fs m mm swift dart zig rb php pl lua r jl ex exs erl hs ml sh "
        "bash zsh ps1 bat sql graphql proto tf hcl nix cmake mk yaml yml toml ini cfg conf xml"
    ),
}
_BY_SUFFIX = {f".{suffix}": form for form, known in _SUFFIXES.items() for suffix in known.split()}
_BY_NAME = {
    **dict.fromkeys(("readme", "license", "licence", "changelog", "notice", "todo"), "plain"),
    **dict.fromkeys(("makefile", "dockerfile", "jenkinsfile", "gemfile", "rakefile"), "code"),
}

UNSUPPORTED = "is not Markdown, text, HTML, PDF, DOCX, CSV, JSON Lines or source code"
_CERTAIN = ("ascii", "utf")


def format_of(name: str) -> str | None:
    path = PurePath(name.lower())
    return _BY_SUFFIX.get(path.suffix) or _BY_NAME.get(path.name)


def parse(data: bytes, name: str, form: str) -> Content:
    parser = importlib.import_module(f"{__name__}.{form}")
    try:
        content: Content = parser.parse(data, name)
    except LimitError as error:
        raise InvalidInputError(f"{name} {error.cause}", error.remedy) from None
    except StepwellError:
        raise
    except Exception as error:
        # A damaged file can make a parser raise anything, and must not stop its neighbours.
        raise InvalidInputError(
            f"{name} is damaged, or is not what its extension says ({type(error).__name__}: "
            f"{error}).",
            "Open it and save it again.",
        ) from error
    if form not in ("pdf", "docx") and not (encoding := encoding_of(data)).startswith(_CERTAIN):
        content.guessed_encoding = encoding
    return content
