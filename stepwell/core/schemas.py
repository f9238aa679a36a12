"""Checking JSON data against a JSON Schema."""

from typing import Any

from stepwell.core.errors import InvalidInputError


def check_schema(schema: dict[str, Any], what: str) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InvalidInputError(f"{what} is not a valid JSON Schema: {error.message}.") from None


def misfit(data: Any, schema: dict[str, Any] | None) -> str | None:
    """Where and how `data` departs from `schema`, if it does."""
    if not schema:
        return None
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, a `$ref` is never fetched from the network.
    validator = Draft202012Validator(schema, registry=Registry())
    try:
        error = best_match(validator.iter_errors(data))
    except Unresolvable as unresolvable:
        return f"the schema refers to {unresolvable.ref}, which it does not contain"
    if error is None:
        return None
    message = error.message
    if len(message) > 300:
        message = f"{message[:150]} ... {message[-150:]}"
    place = ".".join(map(str, error.absolute_path))
    return f"at {place!r}, {message}" if place else message
