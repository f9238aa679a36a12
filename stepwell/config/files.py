"""Settings of workspaces and the blob store."""

from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, ByteSize, Field, field_validator


class FileSettings(BaseModel):
    blob_url: str | None = Field(None, repr=False)
    """A shared folder or `s3://` bucket for files and the archive. Embedded Redis has its own."""

    workspace_bytes: ByteSize = Field(ByteSize(2 << 30), ge=1, lt=1 << 60)
    """How many bytes the files of one thread may hold together."""

    workspace_files: int = Field(20_000, ge=1)
    """How many files, folders and links one thread may have."""

    @field_validator("blob_url")
    @classmethod
    def _check_blob_url(cls, url: str | None) -> str | None:
        if url and not _is_blob_url(url):
            raise ValueError(
                "it should read file:///absolute/path, or s3://bucket/prefix with perhaps "
                "key:secret@ before the bucket (percent-encoded) and ?endpoint=URL&region=NAME"
            )
        return url or None


def blob_folder(url: str | None) -> Path | None:
    """The shared folder that a blob URL names, if it names one."""
    if url is None or url.startswith("s3://"):
        return None
    return Path(url if url.startswith("/") else unquote(urlsplit(url).path))


def _is_blob_url(url: str) -> bool:
    if url.startswith(("/", "file:///")):
        return True
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    # An @ past the bucket means that a secret was cut short, and its start taken for the bucket.
    is_whole = "@" not in parts.path + parts.query and not parts.fragment
    options = parse_qs(parts.query).keys()
    return bool(parts.scheme == "s3" and parts.hostname and is_whole) and options <= {
        "endpoint",
        "region",
    }
