"""Sending a model's request again after a fault that may pass.

A client's own retries would go round the fleet's rate limit and the run's budget, and give up on
a reply that breaks off midway. So they are turned off, and these stand above LangChain's hooks.
"""

import random
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from langchain_core.exceptions import (
    ModelAuthenticationError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
)
from langchain_core.language_models import BaseChatModel
from tenacity import AsyncRetrying, RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from stepwell.core.errors import UnavailableError, describe
from stepwell.graphs.journal.attempt import current_attempt

MODEL_NAME = "stepwell_model"
"""The key of a model's `metadata` that holds its `provider:model`."""

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 60
# By name, since each client brings an HTTP library of its own.
_BROKEN_LINE = {"TransportError", "TimeoutError", "ConnectionError"}


def retrying(model: BaseChatModel) -> BaseChatModel:
    """The same model, and still of its own class, which a wrapper such as `with_retry` is not."""
    model.__class__ = _with_retries(type(model))
    return model


@cache
def _with_retries(provider: type) -> type[BaseChatModel]:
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
