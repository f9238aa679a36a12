"""Settings of chat models and the tools that they may call."""

from pydantic import BaseModel


class ModelSettings(BaseModel):
    model: str | None = None
    """The chat model, as `provider:model`."""

    model_requests_per_second: float | None = None
    """A limit on calls to each model, shared by all workers."""
