"""Settings, from arguments, `STEPWELL_*`, `.env` and `stepwell.toml`, in that order."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, SecretStr, field_validator
from pydantic_core import to_jsonable_python
from pydantic_settings import BaseSettings, SettingsConfigDict

from stepwell.config.files import FileSettings
from stepwell.config.http import ServerSettings, WebhookSettings
from stepwell.config.models import ModelSettings
from stepwell.config.oidc import OidcSettings
from stepwell.config.sandbox import SandboxSettings

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"


class MemorySettings(BaseModel):
    memory_url: str | None = None
    """Where the memory service listens. Unset, one starts under `home` when first needed."""

    memory_token: SecretStr | None = None
    """The secret that the memory service demands and its clients send. Required off loopback."""

    qdrant_url: str | None = None
    """A Qdrant server, 1.19 or later, for the memory service. Unset, it embeds Qdrant."""

    qdrant_api_key: SecretStr | None = None
    """The key of the Qdrant server."""

    embedder: str = DEFAULT_EMBEDDER
    """A sentence-transformers model's name or folder, or a LangChain `provider:model`."""

    extract_memories: bool = False
    """Whether the memory service has `model` draw facts from the turns that it is given."""

    @field_validator("embedder")
    @classmethod
    def _folder_from_anywhere(cls, embedder: str) -> str:
        # The embedded service runs in another folder than its client.
        folder = Path(embedder).expanduser()
        return str(folder.resolve()) if folder.is_dir() else embedder


class KnowledgeSettings(BaseModel):
    """Settings of ingestion and retrieval. The memory service reads them."""

    passage_tokens: int = Field(256, ge=64)
    """The most tokens in a passage, headings included. The embedder's window caps it."""

    reranker: str | None = None
    """A cross-encoder that reorders the best passages: a fastembed model, or an ONNX folder."""

    miss_similarity: float = Field(0.1, ge=0, le=1)
    """A query is logged as a miss if no passage reaches this `relevance`."""


class LibrarySettings(BaseModel):
    require_review: bool = False
    """Turns review on for the whole deployment, until `stepwell skills review off`."""

    import_seconds: float = Field(120, gt=0)
    """How long publishing waits for a skill's code to import and compile."""

    route_threshold: float = Field(0.39, ge=0, le=1)
    """The least score at which a request is routed to a skill."""


class Settings(
    ServerSettings,
    OidcSettings,
    WebhookSettings,
    FileSettings,
    MemorySettings,
    KnowledgeSettings,
    LibrarySettings,
    ModelSettings,
    SandboxSettings,
    BaseSettings,
):
    model_config = SettingsConfigDict(
        env_prefix="STEPWELL_",
        env_ignore_empty=True,
        extra="ignore",
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    home: Path = Path(".stepwell")
    """Where the embedded services keep their data."""

    redis_url: str | None = Field(None, repr=False)
    """The Redis that holds state and skills. Unset, one starts under `home`."""

    redis_replicas: int | None = Field(None, ge=0)
    """How many replicas must have a write before it counts. Unset, at least one if it has any."""

    allow_unsafe_redis: bool = False
    """Take runs on a Redis that could lose them: one that evicts, or keeps them only in RAM."""

    prefix: str = Field("stepwell", pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    """Starts every Redis key, so that deployments can share a Redis."""

    tenant: str = Field("default", min_length=1, max_length=256)
    """Whose runs, memories and collections a client addresses."""

    lease_seconds: float = Field(10, ge=0.5, le=86_400)
    """How long a silent worker keeps its runs."""

    drain_seconds: float = Field(25, ge=0)
    """How long a worker that was told to stop waits for steps to end."""

    max_deliveries: int = Field(5, ge=2)
    """How many workers may die on one step before its run fails."""

    retention_days: float = Field(30, gt=0, le=36_600)
    """How long ended runs, and the old checkpoints of idle threads, are kept."""

    thread_retention_days: float | None = Field(None, gt=0, le=36_600)
    """How long a named thread without a ttl may idle. Unset, its latest state stays for good."""

    archive_after_seconds: float = Field(3600, ge=0, le=36_600 * 86_400)
    """How long an ended run or an idle thread stays in Redis, if there is a blob store for it."""

    outage_seconds: float = Field(10, ge=0)
    """How long a client waits for a service to come back. Workers wait for good."""

    idle_seconds: float = Field(60, gt=0)
    """How long the embedded services outlive their last client."""

    encryption_key: SecretStr | None = None
    """An AES key of 16, 24 or 32 characters for stored state."""

    log_level: str = "info"
    """The least level that is logged: `debug`, `info`, `warning` or `error`."""

    @field_validator("home")
    @classmethod
    def _expand_home(cls, home: Path) -> Path:
        try:
            return home.expanduser()
        except RuntimeError:
            raise ValueError("the user after ~ does not exist") from None

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, url: str | None) -> str | None:
        if url and not _is_redis_url(url):
            raise ValueError(
                "it should read redis://user:password@host:6379/0 (or rediss://, unix:///path, "
                "redis+cluster://host,host or redis+sentinel://host,host/name), "
                "with any / ? # or @ in the password percent-encoded"
            )
        return url or None

    @field_validator("encryption_key")
    @classmethod
    def _check_encryption_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and len(key.get_secret_value().encode()) not in (16, 24, 32):
            raise ValueError("it should be 16, 24 or 32 bytes long, as from `openssl rand -hex 16`")
        return key

    @field_validator("log_level")
    @classmethod
    def _check_log_level(cls, level: str) -> str:
        if level.lower() not in ("debug", "info", "warning", "error"):
            raise ValueError("it should be debug, info, warning or error")
        return level.lower()

    def as_environment(self) -> dict[str, str]:
        """The variables that give another process these settings, secrets included."""
        return {variable_name(name): _as_text(value) for name, value in self}


def variable_name(setting: str) -> str:
    return f"{Settings.model_config['env_prefix']}{setting.upper()}"


def _is_redis_url(url: str) -> bool:
    if re.match(r"rediss?\+(cluster|sentinel)://", url):
        return "@" not in re.sub(r"^[^/]*//[^/?#]*", "", url)  # `Address` checks the rest.
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return False
    if url.startswith("unix://"):
        return bool(parts.path)
    database = parts.path.strip("/") or "0"
    # An @ past the host means that a password was cut short, and its start taken for the host.
    is_whole = "@" not in parts.query + parts.fragment and database.isdecimal()
    return url.startswith(("redis://", "rediss://")) and port != 0 and is_whole


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, Path):
        return str(value.absolute())
    plain = "" if value is None else to_jsonable_python(value)
    return plain if isinstance(plain, str) else json.dumps(plain)
