"""What a call of a chat model costs."""

from langchain_core.messages import UsageMetadata

from stepwell.config.settings import Settings
from stepwell.models.chat_models import endpoint_url


def cost_of(model: str, usage: UsageMetadata, settings: Settings) -> float | None:
    """By the deployment's own price, or else the list price in US dollars, if there is one."""
    read, written = usage["input_tokens"], usage["output_tokens"]
    if price := settings.model_prices.get(model):
        return (read * price.input + written * price.output) / 1e6

    from genai_prices import Usage, calc_price

    details = usage.get("input_token_details", {})
    from_cache = min(details.get("cache_read") or 0, read)
    tokens = Usage(
        input_tokens=read,
        output_tokens=written,
        cache_read_tokens=from_cache,
        cache_write_tokens=min(details.get("cache_creation") or 0, read - from_cache),
    )
    provider, _, name = model.partition(":")
    try:
        # The same model has another price on another server.
        if url := endpoint_url(model, settings):
            return float(calc_price(tokens, name, provider_api_url=url).total_price)
        seller = provider if name else None
        return float(calc_price(tokens, name or model, provider_id=seller).total_price)
    except LookupError:
        return None
