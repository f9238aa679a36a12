"""An error as an HTTP answer: `{"detail": cause and remedy}`, which is what the SDKs read."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from stepwell.core import errors

_STATUSES: dict[type[errors.StepwellError], HTTPStatus] = {
    errors.InvalidInputError: HTTPStatus.UNPROCESSABLE_ENTITY,
    errors.GrantError: HTTPStatus.FORBIDDEN,
    errors.NotFoundError: HTTPStatus.NOT_FOUND,
    errors.ConflictError: HTTPStatus.CONFLICT,
    errors.SkillError: HTTPStatus.CONFLICT,
    errors.UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.WaitTimeoutError: HTTPStatus.REQUEST_TIMEOUT,
}


class Refusal(BaseModel):
    detail: str
    """The cause, and the remedy."""


def refusal(error: Exception) -> JSONResponse:
    status, detail = explain(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers["retry-after"] = "1"
    return JSONResponse({"detail": detail}, status, headers)


def explain(error: Exception) -> tuple[int, str]:
    """The status, and words that are safe to show to any caller."""
    if isinstance(error, RequestValidationError):
        error = errors.InvalidInputError(_misfit(error.errors()[0]))
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error).encode(errors="backslashreplace").decode()
    return HTTPStatus.INTERNAL_SERVER_ERROR, "The server failed. Its log has the cause."


def unsupported(option: str, instead: str = "Leave it out.") -> errors.InvalidInputError:
    return errors.InvalidInputError(f"Stepwell does not support {option!r:.80}.", instead)


def unknown(name: str, source: str) -> errors.InvalidInputError:
    """For a field or a parameter that a route does not have."""
    if name in ("user", "groups"):
        return unsupported(name, f"Send it in the header x-stepwell-{name}, not in the {source}.")
    return unsupported(name, f"Leave it out of the {source}.")


def _misfit(problem: Mapping[str, Any]) -> str:
    source, *path = problem["loc"][:7]
    place = ".".join(map(str, path))
    if problem["type"] == "extra_forbidden":
        return str(unknown(place, source))
    if not place:
        return f"The {source} should be a JSON object, sent as application/json."
    cause = errors.reason(problem)
    return f"In the {source}, {place:.120}: {cause[:1].lower()}{cause[1:]}."
