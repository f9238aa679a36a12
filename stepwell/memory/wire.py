"""What the memory service and its clients agree on."""

from http import HTTPStatus

from stepwell.core import errors

MAX_BODY_BYTES = 32 * 2**20

STATUSES: dict[type[errors.StepwellError], HTTPStatus] = {
    errors.InvalidInputError: HTTPStatus.BAD_REQUEST,
    errors.GrantError: HTTPStatus.FORBIDDEN,
    errors.NotFoundError: HTTPStatus.NOT_FOUND,
    errors.ConflictError: HTTPStatus.CONFLICT,
    errors.UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.StepwellError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
"""An error travels as `{"error": the name of its class, "message": ...}` with this status."""
