"""`chat_model()`: the model that a step calls, with its rate limit and its retries.

A client's own retries would go round the fleet's rate limit and the run's budget, and give up on
a reply that breaks off midway. So they are turned off, and ours stand above LangChain's hooks.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from langchain_core.exceptions import (
    ModelAuthenticationError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.rate_limiters import BaseRateLimiter
from tenacity import AsyncRetrying, RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, UnavailableError, describe
from stepwell.core.loops import block_on
from stepwell.graphs.host import Host
from stepwell.graphs.journal.attempt import current_attempt
from stepwell.models.chat_models import HOW_TO_SET, open_chat_model

# Kept for their connections, which belong to one event loop.
_clients: dict[tuple[asyncio.AbstractEventLoop, str], BaseChatModel] = {}

MODEL_NAME = "stepwell_model"
"""The key of a model's `metadata` that holds its `provider:model`."""

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 60
# By name, since each client brings an HTTP library of its own.
_BROKEN_LINE = {"TransportError", "TimeoutError", "ConnectionError"}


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
        client = open_chat_model(name, settings, retries=0)
        client.__class__ = _with_retries(type(client))
        _clients[loop, name] = client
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


@cache
def _with_retries(provider: type) -> type[BaseChatModel]:
    """A subclass, so that the model is still of its own class, as a `with_retry` wrapper is not."""
    return type(provider.__name__, (_Retries, provider), {"__module__": provider.__module__})


class _Retries(BaseChatModel):
    def generate(self, *args: Any, **kwargs: Any) -> Any:
        with _explained(self):
            return Retrying(**_policy(self))(super().generate, *args, **kwargs)

    async def agenerate(self, *args: Any, **kwargs: Any) -> Any:
        with _explained(self):
            return await AsyncRetrying(**_policy(self))(super().agenerate, *args, **kwargs)

    # Once the caller has a chunk, the reply cannot start over.
    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with _explained(self):
            for trial in Retrying(**_policy(self)):
                with trial:
                    chunks = super().stream(*args, **kwargs)
                    first = next(chunks)
            yield first
            yield from chunks

    async def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with _explained(self):
            async for trial in AsyncRetrying(**_policy(self)):
                with trial:
                    chunks = super().astream(*args, **kwargs)
                    first = await anext(chunks)
            yield first
            async for chunk in chunks:
                yield chunk


def _policy(model: BaseChatModel) -> dict[str, Any]:
    attempt = current_attempt("The chat model")

    def report(state: RetryCallState) -> None:
        error, seconds = describe(_error(state)), state.upcoming_sleep
        attempt.emit("model_retry", model=_name(model), error=error, seconds=seconds)

    return {
        "retry": retry_if_exception(_may_pass),
        "stop": stop_after_attempt(attempt.host.settings.model_retries + 1),
        "wait": lambda state: 0 if attempt.host.skips_waits else _wait(state),
        "before_sleep": report,
        "reraise": True,
    }


def _may_pass(error: BaseException) -> bool:
    status = getattr(error, "status_code", None)
    return (
        getattr(error, "is_retryable", False)
        or (isinstance(status, int) and (status in (408, 429) or status >= 500))
        or any(kind.__name__ in _BROKEN_LINE for kind in type(error).__mro__)
    )


def _wait(state: RetryCallState) -> float:
    wait: float = _FIRST_WAIT_SECONDS * 2 ** min(state.attempt_number - 1, 10)
    headers = getattr(getattr(_error(state), "response", None), "headers", {})
    with suppress(KeyError, ValueError):
        wait = max(wait, float(headers["retry-after"]))
    return min(wait, _LONGEST_WAIT_SECONDS) * random.uniform(1, 1.25)


def _error(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error


@contextmanager
def _explained(model: BaseChatModel) -> Iterator[None]:
    attempt = current_attempt("The chat model")

    def fault(cause: str, error: Exception) -> str:
        return f"the model {_name(model)} {cause} ({describe(error):.500})."

    try:
        yield
    except (ModelAuthenticationError, ModelPermissionDeniedError) as error:
        remedy = "Correct its API key on the workers, and retry the run."
        raise attempt.error(fault("refused access", error), remedy) from error
    except ModelNotFoundError as error:
        remedy = "Check its name, and that the address of a server of your own ends in /v1."
        raise attempt.error(fault("was not found", error), remedy) from error
    except Exception as error:
        if not _may_pass(error):
            raise
        remedy = (
            "Check its server, then run `stepwell runs retry`. For a slow one raise "
            "STEPWELL_MODEL_TIMEOUT_SECONDS, and for 429s set STEPWELL_MODEL_REQUESTS_PER_SECOND."
        )
        raise attempt.error(fault("is unavailable", error), remedy, UnavailableError) from error


def _name(model: BaseChatModel) -> str:
    return str((model.metadata or {}).get(MODEL_NAME, model.get_name()))
