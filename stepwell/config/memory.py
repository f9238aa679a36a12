"""Settings of the memory service."""

from pathlib import Path

from pydantic import BaseModel, SecretStr, field_validator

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
    """A fastembed model, a folder with an ONNX model, or a LangChain `provider:model`."""

    extract_memories: bool = False
    """Whether the memory service has `model` draw facts from the turns that it is given."""

    @field_validator("embedder")
    @classmethod
    def _folder_from_anywhere(cls, embedder: str) -> str:
        # The embedded service runs in another folder than its client.
        folder = Path(embedder).expanduser()
        return str(folder.resolve()) if folder.is_dir() else embedder
