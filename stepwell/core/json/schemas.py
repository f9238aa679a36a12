"""Checking JSON data against a JSON Schema."""

from collections.abc import Hashable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from stepwell.core.errors import InvalidInputError

_ERRORS_WEIGHED = 20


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
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, a `$ref` is never fetched from the network.
    validator = _validator_class()(schema, registry=Registry())
    try:
        error = best_match(islice(validator.iter_errors(data), _ERRORS_WEIGHED))
    except Unresolvable as unresolvable:
        return f"the schema refers to {unresolvable.ref}, which it does not contain"
    if error is None:
        return None
    message = error.message
    if len(message) > 300:
        message = f"{message[:150]} ... {message[-150:]}"
    place = ".".join(map(str, error.absolute_path))
    return f"at {place!r}, {message}" if place else message


@cache
def _validator_class() -> Any:
    """The library's, without the three keywords whose work outgrows the data."""
    from jsonschema import Draft202012Validator, validators

    def with_few_errors(keyword: str) -> Any:
        check = Draft202012Validator.VALIDATORS[keyword]
        return lambda validator, *arguments: check(_FewErrors(validator), *arguments)

    keywords = {name: with_few_errors(name) for name in ("anyOf", "oneOf")}
    extend: Any = validators.extend
    return extend(Draft202012Validator, keywords | {"uniqueItems": _unique_items})


class _FewErrors:
    """A validator for `anyOf` and `oneOf`, which would keep an error for each item of a list."""

    def __init__(self, validator: Any) -> None:
        self._validator = validator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._validator, name)

    def descend(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        return islice(self._validator.descend(*arguments, **options), _ERRORS_WEIGHED)


def _unique_items(validator: Any, is_wanted: bool, data: Any, schema: Any) -> Iterator[Any]:
    """The library compares each object of a list with every other."""
    from jsonschema import ValidationError

    if is_wanted and isinstance(data, list) and len(set(map(_hashable, data))) < len(data):
        yield ValidationError(f"{data!r} has non-unique elements")


def _hashable(data: Any) -> Hashable:
    if isinstance(data, dict):
        return frozenset((key, _hashable(item)) for key, item in data.items())
    if isinstance(data, list):
        return tuple(map(_hashable, data))
    # As text: True is not 1 here, and a caller could choose numbers whose hashes collide.
    return repr(int(data) if isinstance(data, float) and data.is_integer() else data)
