"""`chat_model()`: the model that a step calls."""

import asyncio
from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import BaseRateLimiter

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError
from stepwell.core.loops import block_on
from stepwell.graphs.host import Host
from stepwell.graphs.journal.attempt import current_attempt
from stepwell.graphs.step.model_retries import MODEL_NAME, retrying
from stepwell.models.chat_models import HOW_TO_SET, open_chat_model

# Kept for their connections, which belong to one event loop.
_clients: dict[tuple[asyncio.AbstractEventLoop, str], BaseChatModel] = {}


def chat_model() -> BaseChatModel:
    """Get the skill's chat model, or else the deployment's, for use in this step.

    It comes with timeouts, retries and the rate limit. If none is set, it raises `SkillError`.
    """
    attempt = current_attempt("chat_model()")
    host = attempt.host
    if host.chat_model is not None:
        return host.chat_model  # type: ignore[no-any-return]
    if (name := host.manifest.model or host.settings.model) is None:
        raise attempt.error("no chat model is set.", HOW_TO_SET)
    try:
        client = _client(attempt.progress.loop, name, host.settings)
    except InvalidInputError as error:
        raise attempt.error(error.cause, error.remedy) from None
    metadata = {**(client.metadata or {}), MODEL_NAME: name}
    return client.model_copy(update={"rate_limiter": _Pace(host, name), "metadata": metadata})


def _client(loop: asyncio.AbstractEventLoop, name: str, settings: Settings) -> BaseChatModel:
    if (loop, name) not in _clients:
        for key in _clients.copy():
            if key[0].is_closed():
                _clients.pop(key, None)
        _clients[loop, name] = retrying(open_chat_model(name, settings, retries=0))
    return _clients[loop, name]


@dataclass
class _Pace(BaseRateLimiter):
    host: Host
    model: str

    def acquire(self, *, blocking: bool = True) -> bool:
        return block_on(self.host.loop, self.aacquire())

    async def aacquire(self, *, blocking: bool = True) -> bool:
        await self.host.slot.throttle(self.model)
        return True
