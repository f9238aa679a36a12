"""Settings, from arguments, `STEPWELL_*`, `.env` and `stepwell.toml`, in that order."""

import json
from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_core import to_jsonable_python
from pydantic_settings import BaseSettings, SettingsConfigDict

from stepwell.config.knowledge import KnowledgeSettings
from stepwell.config.library import LibrarySettings
from stepwell.config.memory import MemorySettings
from stepwell.config.models import ModelSettings


class Settings(MemorySettings, KnowledgeSettings, LibrarySettings, ModelSettings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STEPWELL_", env_ignore_empty=True, extra="ignore")

    home: Path = Path(".stepwell")
    """Where the embedded services keep their data."""

    redis_url: str | None = None
    """The Redis that holds state and skills. Unset, one starts under `home`."""

    prefix: str = Field("stepwell", pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    """Starts every Redis key, so that deployments can share a Redis."""

    tenant: str = Field("default", min_length=1, max_length=256)
    """Whose runs, memories and collections a client addresses."""

    lease_seconds: float = Field(10, ge=0.5)
    """How long a silent worker keeps its runs."""

    drain_seconds: float = Field(25, ge=0)
    """How long a worker that was told to stop waits for steps to end."""

    max_deliveries: int = Field(5, ge=2)
    """How many workers may die on one step before its run fails."""

    retention_days: float = Field(30, gt=0)
    """How long ended runs and idle threads are kept."""

    outage_seconds: float = Field(10, ge=0)
    """How long a client waits for a service to come back. Workers wait for good."""

    idle_seconds: float = Field(60, gt=0)
    """How long the embedded services outlive their last client."""

    encryption_key: SecretStr | None = None
    """An AES key of 16, 24 or 32 characters for stored state."""

    log_level: str = Field("info", pattern=r"(?i)^(debug|info|warning|error)$")
    """The least level that is logged."""

    def as_environment(self) -> dict[str, str]:
        """The variables that give another process these settings, secrets included."""
        return {f"STEPWELL_{name.upper()}": _as_text(value) for name, value in self}


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, Path):
        return str(value.absolute())
    plain = "" if value is None else to_jsonable_python(value)
    return plain if isinstance(plain, str) else json.dumps(plain)
