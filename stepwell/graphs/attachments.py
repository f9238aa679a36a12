"""Reading the files that chat messages carry, in the forms of LangChain and of the providers."""

import base64
import mimetypes
import posixpath
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

PATHS = "workspace_paths"
"""In the `response_metadata` of an agent's message: for each block, where it was saved, or None."""

_KINDS = (
    *("image", "audio", "video", "file", "text-plain"),
    *("document", "image_url", "input_audio", "input_file", "input_image"),
)
_PARTS = ("metadata", "extras", "file", "image_url", "input_audio", "source")
_DATA_URL = re.compile(r"data:([^,]*),", re.IGNORECASE)
_STEM_BYTES, _SUFFIX_CHARACTERS = 200, 10
# Python's own table lacks these, and a slim image has no /etc/mime.types.
_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
    "audio/mp3": ".mp3",
    "audio/wav": ".wav",
    "image/jpg": ".jpg",
    "image/webp": ".webp",
    "text/markdown": ".md",
}


@dataclass(frozen=True)
class Attachment:
    """A block that holds a file itself, and not a URL or a provider's id for one."""

    name: str
    """Safe as a file's name, whatever the block gave."""
    content: bytes | None
    """None if it cannot be decoded."""
    came_as_text: bool
    fields: Mapping[str, Any]
    """The block's own, with those of the objects inside it."""


def attachment_in(block: object) -> Attachment | None:
    if not isinstance(block, dict):
        return None
    if block.get("type") not in _KINDS and block.get("source_type") != "text":
        return None
    fields: dict[str, Any] = {}
    for part in (*map(block.get, _PARTS), block):
        fields |= part if isinstance(part, dict) else {}

    def first(*keys: str) -> str | None:
        return next((it for it in map(fields.get, keys) if isinstance(it, str)), None)

    media_type = first("mime_type", "mimeType", "media_type") or ""
    if block.get("type") == "input_audio":
        media_type = f"audio/{first('format')}"
    encoded, came_as_text = first("base64", "data", "file_data"), False
    given = (first("url", "image_url") or "") if encoded is None else encoded
    if (text := _text_in(block)) is not None:
        media_type, came_as_text = media_type or "text/plain", True
        content: bytes | None = text.encode(errors="replace")
    elif url := _DATA_URL.match(given):
        media_type, data = url[1] or media_type, given[url.end() :].encode(errors="replace")
        content = unquote_to_bytes(data)
        content = _from_base64(content) if url[1].lower().endswith(";base64") else content
    elif encoded is not None:
        content = _from_base64(encoded.encode(errors="replace"))
    else:
        return None
    name = _file_name(first("filename", "name", "title") or "", media_type)
    return Attachment(name, content, came_as_text, fields)


def _text_in(block: dict[str, Any]) -> str | None:
    match block:
        case (
            {"type": "text-plain", "text": str(text)}
            | {"source_type": "text", "text": str(text)}
            | {"source": {"type": "text", "data": str(text)}}
        ):
            return text
    return None


def _from_base64(data: bytes) -> bytes | None:
    """In either alphabet, with or without line breaks and padding."""
    bare = b"".join(data.split()).rstrip(b"=")
    try:
        return base64.b64decode(bare + b"=" * (-len(bare) % 4), b"-_", validate=True)
    except ValueError:
        return None


def _file_name(given: str, media_type: str) -> str:
    """One name, which is not hidden, and which no program takes for an option."""
    last = unicodedata.normalize("NFC", re.split(r"[/\\]", given[-1000:])[-1])
    plain = "".join(it if it.isprintable() else "_" for it in re.sub(r"\s", " ", last))
    stem, suffix = posixpath.splitext(plain.lstrip(". -").rstrip(". "))
    if not (suffix[1:].isalnum() and len(suffix) <= _SUFFIX_CHARACTERS):
        stem, suffix = stem + suffix, _suffix_for(media_type.partition(";")[0].strip().lower())
    stem = stem.encode()[:_STEM_BYTES].decode(errors="ignore")
    return (stem or ("image" if media_type.startswith("image/") else "attachment")) + suffix


def _suffix_for(media_type: str) -> str:
    return _SUFFIXES.get(media_type) or mimetypes.guess_extension(media_type) or ""
