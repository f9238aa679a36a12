"""From `provider:model` to a LangChain client."""

import os
import re
from typing import TYPE_CHECKING, Any

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError
from stepwell.core.settings import expand

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

HOW_TO_SET = (
    "Set STEPWELL_MODEL to provider:model, such as openai:gpt-5-mini, and set the provider's API "
    "key. For a server of your own, such as Ollama, also set OPENAI_BASE_URL."
)

# The OpenAI client insists on a key, and must not fall back on OpenAI's for another server.
_NO_KEY = "none"


def open_chat_model(name: str, settings: Settings, *, retries: int) -> "BaseChatModel":
    """No request is sent. `retries` are the client's own."""
    if name.startswith("adapter:") and "adapter" not in settings.model_endpoints:
        from stepwell.models.adapter_chat import AdapterChatModel

        return AdapterChatModel.at(name.removeprefix("adapter:"))

    from langchain.chat_models import init_chat_model

    model, options = _addressed(name, settings)
    options |= {"timeout": settings.model_timeout_seconds, "max_retries": retries}
    try:
        if "base_url" in options:
            from stepwell.models.endpoint_clients import ChatOpenAI

            return ChatOpenAI(model=model, **options)
        client: BaseChatModel = init_chat_model(model, **options)
    except Exception as error:  # noqa: BLE001 - each provider raises errors of its own
        # Pydantic's later lines repeat the arguments, and the key among them.
        cause = re.split(r" \[type=|\n\n", str(error))[0].rstrip(". ")
        raise InvalidInputError(
            f"The chat model {name!r} cannot be set up: {cause}.",
            "Write it as provider:model, install the provider's LangChain package, and set its API "
            "key.",
        ) from None
    return client


def endpoint_url(name: str, settings: Settings) -> str | None:
    """The OpenAI-compatible server that has the model, if that is not its provider's own."""
    provider = name.partition(":")[0]
    if endpoint := settings.model_endpoints.get(provider):
        return endpoint.url
    url = os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
    return url or None if provider == "openai" else None


def _addressed(name: str, settings: Settings) -> tuple[str, dict[str, Any]]:
    provider, _, model = name.partition(":")
    # LangChain's own limit on silence would cut a longer timeout short.
    silence = {"stream_chunk_timeout": settings.model_timeout_seconds}
    if (url := endpoint_url(name, settings)) is None:
        return name, silence if provider == "openai" else {}
    if endpoint := settings.model_endpoints.get(provider):
        key = expand(endpoint.api_key or "", f"The api_key of the endpoint {provider!r}")
    else:
        key = os.environ.get("OPENAI_API_KEY", "")
    return model, silence | {
        "base_url": url,
        "api_key": key or _NO_KEY,
        "use_responses_api": False,
        "disable_streaming": bool(endpoint and endpoint.disable_streaming),
        # Both are off by default for servers other than OpenAI's.
        "stream_usage": True,
        "require_finish_signal": True,
    }
