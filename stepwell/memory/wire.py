"""What the memory service and its clients agree on."""

from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stepwell.config.settings import MemorySettings
from stepwell.core import errors
from stepwell.core.json.plain import check_size

RELEASE = version("stepwell")
RELEASE_HEADER = "x-stepwell-release"
"""Routes and bodies change freely between releases, so the service refuses a client of another.

This header, and the form of an error, are all that must never change.
"""

MAX_BODY_BYTES = 32 * 2**20
MAX_NAME_CHARACTERS = 1024


class ErasedError(errors.ConflictError):
    """A write began before its user was erased, and was refused."""


STATUSES: dict[type[errors.StepwellError], HTTPStatus] = {
    errors.InvalidInputError: HTTPStatus.BAD_REQUEST,
    errors.GrantError: HTTPStatus.FORBIDDEN,
    errors.NotFoundError: HTTPStatus.NOT_FOUND,
    ErasedError: HTTPStatus.CONFLICT,
    errors.ConflictError: HTTPStatus.CONFLICT,
    errors.FencedError: HTTPStatus.PRECONDITION_FAILED,
    errors.UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.StepwellError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
"""An error travels with this status, as `error` (its class), `message`, `cause` and `remedy`."""

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_CHARACTERS)]
"""A tenant, user, group, key or conversation. Any characters will do."""


class Message(BaseModel):
    """The body of a request, checked before it is sent and again when it arrives."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, /, **fields: Any) -> Self:
        check_size(fields, "The request", MAX_BODY_BYTES)
        try:
            return cls(**fields)
        except ValidationError as error:
            raise invalid_input(error.errors()[0]) from None


def token_of(settings: MemorySettings) -> str:
    """The service's token, or nothing. One that was read from a file often ends in a newline."""
    return settings.memory_token.get_secret_value().strip() if settings.memory_token else ""


def invalid_input(problem: Mapping[str, Any]) -> errors.InvalidInputError:
    """One of pydantic's findings as our error."""
    place = ".".join(str(part) for part in problem["loc"][:6] if part != "body")
    cause = errors.reason(problem)
    return errors.InvalidInputError(f"{place}: {cause}." if place else f"{cause}.")
