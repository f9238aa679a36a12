"""Every error that Stepwell raises. Each message names the cause and the remedy."""

from typing import Any


class StepwellError(Exception):
    """The base of every error that Stepwell raises."""


class InvalidInputError(StepwellError, ValueError):
    """An argument, a file or a setting is malformed, or past a stated limit."""


class NotFoundError(StepwellError):
    """The run, thread, skill, version, memory or collection does not exist."""


class ConflictError(StepwellError):
    """The request is well formed, but what it addresses is in no state to accept it."""


class GrantError(StepwellError):
    """The caller reached for something that it was not granted."""


class SkillError(StepwellError):
    """A skill cannot be read or loaded, or one of its steps broke a rule of the runtime."""


class ToolError(StepwellError):
    """A tool failed. Its `result` is the text of the error, or the JSON that this text holds."""

    def __init__(self, text: str, result: Any = None) -> None:
        super().__init__(text)
        self.result = text if result is None else result


class UnavailableError(StepwellError):
    """A service cannot be reached, or has no room. The same request may work later."""


class WaitTimeoutError(StepwellError, TimeoutError):
    """The caller's time to wait is over. The run goes on."""


class FencedError(StepwellError):
    """A worker wrote to a run that it no longer holds, and the write was refused."""


def describe(error: BaseException) -> str:
    """One line for a person: our own message, or another error's class and text."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions[:5]))
    text = str(error) if isinstance(error, StepwellError) else f"{type(error).__name__}: {error}"
    return text[:4000].removesuffix(": ")
