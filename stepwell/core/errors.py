"""Every error that Stepwell raises."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from stepwell.core.secrets import masked


class StepwellError(Exception):
    """The base of every error that Stepwell raises. Its text is its cause and then its remedy."""

    code: ClassVar[str] = "error"
    """The kind of error, as a word that stays the same between releases."""
    remedy: str = ""
    """What to do about it. Empty if the cause says all."""

    def __init__(self, cause: object = "", remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}" if remedy else cause)
        self.cause, self.remedy = str(cause), remedy

    @cached_property
    def cause(self) -> str:
        """What went wrong."""
        return str(self)  # One that a journal of 0.1.0 recorded has only its text.


class InvalidInputError(StepwellError, ValueError):
    """An argument, a file or a setting is malformed, or past a stated limit."""

    code = "invalid_input"


class NotFoundError(StepwellError):
    """The run, thread, skill, version, memory or collection does not exist."""

    code = "not_found"


class ConflictError(StepwellError):
    """The request is well formed, but what it addresses is in no state to accept it."""

    code = "conflict"


class GrantError(StepwellError):
    """The caller reached for something that it was not granted."""

    code = "not_granted"


class SkillError(StepwellError):
    """A skill cannot be read or loaded, or one of its steps broke a rule of the runtime."""

    code = "skill"


class ToolError(StepwellError):
    """A tool that was called with `call_tool` failed."""

    code = "tool"

    def __init__(self, text: str, result: Any = None) -> None:
        super().__init__(text)
        self.result = text if result is None else result
        """The text of the error, or the JSON that this text holds."""


class UnavailableError(StepwellError):
    """A service cannot be reached, or has no room. The same request may work later."""

    code = "unavailable"


class UnreachableError(UnavailableError):
    """No such service answers at the address in the settings."""


class WaitTimeoutError(StepwellError, TimeoutError):
    """The caller's time to wait is over. The run goes on."""

    code = "timeout"


class FencedError(StepwellError):
    """A worker wrote to a run that it no longer holds, and the write was refused."""

    code = "fenced"


def reason(finding: Mapping[str, Any]) -> str:
    """What pydantic found: a validator's own words, or else pydantic's."""
    raised = finding.get("ctx", {}).get("error") if finding["type"] == "value_error" else None
    return str(raised or finding["msg"]).rstrip(".")


def describe(error: BaseException) -> str:
    """One line for a person: our message, or another error's class and text, without secrets."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions[:5]))
    text = str(error) if isinstance(error, StepwellError) else f"{type(error).__name__}: {error}"
    return masked(text, 4000).removesuffix(": ")
