"""Settings of the HTTP server."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, Field, field_validator
from pydantic_settings import NoDecode

from stepwell.config import limits
from stepwell.config.lists import listed


class ServerSettings(BaseModel):
    cors_origins: Annotated[list[str], NoDecode] = []
    """The web origins whose pages may call the server, as in `https://chat.example.com`."""

    max_body_bytes: int = Field(4 * limits.MEBIBYTE, ge=1024)
    """The largest request that the server reads."""

    request_memory_bytes: int = Field(200 * limits.MEBIBYTE, ge=limits.MEBIBYTE)
    """The memory that one request may take. All of a server's together take a quarter more."""

    requests_per_minute: int = Field(12_000, ge=0)
    """How many requests each server takes from one key. 0 sets no limit."""

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _check_origins(cls, given: Any) -> list[str]:
        origins = [origin.lower().rstrip("/") for origin in listed(given)]
        for origin in origins:
            if not re.fullmatch(r"https?://[a-z0-9.:\[\]-]+", origin):
                raise ValueError("each should read https://host or http://host:port, with no *")
        return origins
