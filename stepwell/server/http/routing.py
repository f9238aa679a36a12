"""Routes that refuse what they would otherwise ignore, and the answers with which they refuse.

A refusal is `{"detail": cause and remedy}`, which is what the SDKs read.
"""

from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from itertools import islice
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, model_validator
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from stepwell.blobs.listing import WorkspaceFullError
from stepwell.core import errors

_MOST_FIELDS = 100
"""No body has so many, so some that are unknown stay to be refused."""

_STATUSES: dict[type[errors.StepwellError], HTTPStatus] = {
    WorkspaceFullError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.InvalidInputError: HTTPStatus.UNPROCESSABLE_ENTITY,
    errors.GrantError: HTTPStatus.FORBIDDEN,
    errors.NotFoundError: HTTPStatus.NOT_FOUND,
    errors.ConflictError: HTTPStatus.CONFLICT,
    errors.SkillError: HTTPStatus.CONFLICT,
    errors.UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.WaitTimeoutError: HTTPStatus.REQUEST_TIMEOUT,
}


def _stop_at_first_fault(schema: Any) -> Any:
    if isinstance(schema, dict) and schema.get("type") in ("list", "tuple", "dict"):
        schema["fail_fast"] = True
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _stop_at_first_fault(part)
    return schema


class Body(BaseModel):
    """A request's JSON. A field that is not declared is refused by name."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    # Pydantic keeps an error for each fault, and one body can have a million.
    @model_validator(mode="before")
    @classmethod
    def _drop_surplus_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict) or len(given) <= _MOST_FIELDS:
            return given
        return dict(islice(given.items(), _MOST_FIELDS))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return _stop_at_first_fault(handler(source))


def api_router(prefix: str, tag: str) -> APIRouter:
    refused: dict[int | str, Any] = {"4XX": {"model": Refusal, "description": "Refused"}}
    return APIRouter(prefix=prefix, tags=[tag], route_class=_StrictRoute, responses=refused)


class _StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {parameter.alias for parameter in get_flat_params(self.dependant)}

        async def handle_strictly(request: Request) -> Response:
            for name in request.query_params.keys() - known:
                raise unknown(name, "query")
            return await handle(_StrictRequest(request.scope, request.receive))

        return handle_strictly


class _StrictRequest(Request):
    async def json(self) -> Any:
        """Python's own parser takes NaN and half a surrogate pair, which no answer could hold."""
        try:
            return from_json((await self.body()).removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(
                HTTPStatus.BAD_REQUEST, f"The body is not JSON in UTF-8: {error}. Correct it."
            ) from None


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
