"""Loading settings, with errors that name the setting at fault and where it was set.

No error repeats a value: any of them may be a secret, or a secret put in the wrong place.
"""

import difflib
import io
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from stepwell.config.settings import Settings, variable_name
from stepwell.core.errors import InvalidInputError, reason
from stepwell.core.text import decode_text

_TOML = Path("stepwell.toml")
_DOTENV = Path(".env")
_PREFIX = variable_name("")


class _Given(NamedTuple):
    value: Any
    origin: str


def load_settings(**overrides: Any) -> Settings:
    """Settings from `overrides`, then `STEPWELL_*`, then `.env`, then `stepwell.toml`."""
    given = {
        **_from_keys(_read_toml(), lambda key: f"{key} in {_TOML}"),
        **dict(_from_variables(_read_dotenv(), f"in {_DOTENV}")),
        **dict(_from_variables(os.environ, "in the environment")),
        **_from_keys(overrides, lambda key: f"The argument {key}"),
    }
    try:
        return Settings(**{name: each.value for name, each in given.items()})
    except ValidationError as error:
        origins = {name: each.origin for name, each in given.items()}
        faults = [
            f"{origins.get(str(fault['loc'][0]), 'A setting') if fault['loc'] else 'A setting'} "
            f"is not valid: {reason(fault)}."
            for fault in error.errors()
        ]
        raise InvalidInputError("\n".join(faults) + " Correct it, or remove it.") from None


def export_dotenv() -> None:
    """Put the other variables of `.env`, such as a model's API key, where libraries look."""
    os.environ.update(foreign_dotenv())


def foreign_dotenv() -> dict[str, str]:
    """The variables of `.env` that are no settings, and that the environment does not overrule."""
    return {
        name: value
        for name, value in _read_dotenv().items()
        if not name.upper().startswith(_PREFIX) and name not in os.environ
    }


def misspelt_variables() -> dict[str, str]:
    """Variables that nearly name a setting, each with the one that was probably meant."""
    known = [variable_name(name) for name in Settings.model_fields]
    return {
        variable: variable_name(meant)
        for variable in (*_read_dotenv(), *os.environ)
        if variable.upper().startswith(_PREFIX)
        and variable.upper() not in known
        and (meant := _closest_setting(variable, cutoff=0.8))
    }


def _from_keys(values: Mapping[str, Any], origin: Callable[[str], str]) -> dict[str, _Given]:
    for key, value in values.items():
        if key in Settings.model_fields:
            continue
        if meant := _closest_setting(key, cutoff=0.6):
            remedy = f"Did you mean {meant}?"
        else:
            remedy = f"The settings are: {', '.join(sorted(Settings.model_fields))}."
        if isinstance(value, dict):
            remedy = f"Settings stand at the top level, outside any table. {remedy}"
        raise InvalidInputError(f"{origin(key)} is not a setting.", remedy)
    return {key: _Given(value, origin(key)) for key, value in values.items()}


def _closest_setting(key: str, cutoff: float) -> str | None:
    name = key.upper().removeprefix(_PREFIX).lower()
    return next(iter(difflib.get_close_matches(name, Settings.model_fields, 1, cutoff)), None)


def _from_variables(variables: Mapping[str, str], place: str) -> Iterator[tuple[str, _Given]]:
    source = EnvSettingsSource(Settings)
    filled = {name.upper(): text for name, text in variables.items() if text}
    for name, field in Settings.model_fields.items():
        if text := filled.get(variable_name(name)):
            origin = f"{variable_name(name)} {place}"
            try:
                yield name, _Given(source.prepare_field_value(name, field, text, False), origin)
            except ValueError:
                raise InvalidInputError(
                    f"{origin} is not valid JSON.",
                    'Write a list as ["a", "b"] and a table as {"a": 1}.',
                ) from None


def _read_toml() -> dict[str, Any]:
    try:
        return tomllib.loads(_read(_TOML))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(
            f"{_TOML} is not valid TOML: {error}.", 'Write each setting as  name = "value".'
        ) from None


def _read_dotenv() -> dict[str, str]:
    pairs = []
    for entry in parse_stream(io.StringIO(_read(_DOTENV))):
        text = entry.original.string
        if entry.key is not None:
            pairs.append((entry.key, entry.value))
        # Other tools share the file, and may read lines that this parser cannot.
        elif entry.error and _PREFIX in text.upper():
            line = entry.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise InvalidInputError(
                f"Line {line} of {_DOTENV} cannot be read.",
                "Write it as NAME=value, and close any quotes.",
            )
    resolved = resolve_variables(pairs, override=False)
    return {name: value for name, value in resolved.items() if value is not None}


def _read(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except (FileNotFoundError, IsADirectoryError):  # Many a virtual environment is named .env.
        return ""
    except OSError as error:
        raise InvalidInputError(
            f"{path} cannot be read: {error.strerror}.", "Check its permissions."
        ) from None
