"""Settings of the sandbox in which commands and scripts run."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ByteSize, Field, field_validator
from pydantic_settings import NoDecode

from stepwell.config.http import listed


class SandboxSettings(BaseModel):
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    """What isolates commands and scripts. With `none`, they can do whatever the worker can."""

    sandbox_paths: Annotated[list[str], NoDecode] = []
    """More folders and files that every command may read, as in `/opt/libreoffice`."""

    sandbox_memory_bytes: ByteSize = Field(ByteSize(4 << 30), ge=1 << 20, lt=1 << 60)
    """How much memory a command may use, with its children and its `/tmp`, as in `8GiB`."""

    sandbox_processes: int = Field(1024, ge=4, le=1 << 22)
    """How many processes and threads a command may have at once."""

    sandbox_output_bytes: ByteSize = Field(ByteSize(256 << 20), ge=1)
    """How much a command may write to stdout and stderr together."""

    @field_validator("sandbox_paths", mode="before")
    @classmethod
    def _check_paths(cls, given: Any) -> list[str]:
        paths = listed(given)
        if not all(Path(path).is_absolute() and Path(path).resolve().name for path in paths):
            raise ValueError("each should be an absolute path other than /, as in /opt/libreoffice")
        return paths
