"""`chat_model()`: the model that a step calls."""

from langchain_core.language_models import BaseChatModel

from stepwell.graphs.attempt import current_attempt


def chat_model() -> BaseChatModel:
    """The skill's model, or else the deployment's."""
    from langchain.chat_models import init_chat_model

    attempt = current_attempt("chat_model()")
    host = attempt.host
    if host.chat_model is not None:
        return host.chat_model  # type: ignore[no-any-return]
    if (name := host.manifest.model or host.settings.model) is None:
        raise attempt.error("no chat model is set. Set STEPWELL_MODEL to provider:model.")
    return init_chat_model(name)
