"""Loading settings, with errors that name the setting at fault and where it was set.

No error repeats a value: any of them may be a secret, or a secret put in the wrong place.
"""

import difflib
import io
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import (
    DotEnvSettingsSource,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsError,
    TomlConfigSettingsSource,
)

from stepwell.config.settings import Settings, variable_name
from stepwell.core.errors import InvalidInputError, reason
from stepwell.core.text import decode_text

_TOML = Path("stepwell.toml")
_DOTENV = Path(".env")
_PREFIX = variable_name("")


# The library reads its files only as UTF-8 without a mark, and Windows saves them otherwise.
class _TomlSource(TomlConfigSettingsSource):
    def _read_file(self, file_path: object) -> dict[str, Any]:
        try:
            return _known(tomllib.loads(_read(_TOML)), f"{{}} in {_TOML}")
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidInputError(
                f"{_TOML} is not valid TOML: {error}.", 'Write each setting as  name = "value".'
            ) from None


class _VariableSource(EnvSettingsSource):
    place = "the environment"

    # The library's own error names neither the variable nor where it was set.
    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        try:
            return super().decode_complex_value(field_name, field, value)
        except ValueError:
            raise InvalidInputError(
                f"{variable_name(field_name)} in {self.place} is not valid JSON.",
                'Write a list as ["a", "b"] and a table as {"a": 1}.',
            ) from None


class _DotenvSource(DotEnvSettingsSource, _VariableSource):
    place = str(_DOTENV)

    def _read_env_file(self, file_path: Path) -> Mapping[str, str]:
        return {name.lower(): text for name, text in _read_dotenv().items() if text}


def load_settings(**overrides: object) -> Settings:
    """Settings from `overrides`, then `STEPWELL_*`, then `.env`, then `stepwell.toml`."""
    sources: dict[str, PydanticBaseSettingsSource] = {
        "{name} in stepwell.toml": _TomlSource(Settings, _TOML),
        "{variable} in .env": _DotenvSource(Settings, _DOTENV, dotenv_filtering="only_existing"),
        "{variable} in the environment": _VariableSource(Settings),
        "The argument {name}": InitSettingsSource(Settings, _known(overrides, "The argument {}")),
    }
    given, origins = {}, {}
    for place, source in sources.items():
        try:
            values = source()
        except SettingsError as error:
            raise (error.__cause__ or error) from None
        for name, value in values.items():
            given[name] = value
            origins[name] = place.format(name=name, variable=variable_name(name))
    try:
        return Settings(**given)
    except ValidationError as error:
        faults = [
            f"{origins.get(str(fault['loc'][0]), 'A setting') if fault['loc'] else 'A setting'} "
            f"is not valid: {reason(fault)}."
            for fault in error.errors()
        ]
        raise InvalidInputError("\n".join(faults), "Correct it, or remove it.") from None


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


def expand(text: str, subject: str) -> str:
    """Fill in each `${NAME}` of a setting, so that `stepwell.toml` needs to hold no secret."""

    def value(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise InvalidInputError(
                f"{subject} needs the variable {reference[1]}.", "Set it wherever a worker runs."
            )
        return os.environ[reference[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


def _known(values: dict[str, Any], origin: str) -> dict[str, Any]:
    for name in values:
        if name in Settings.model_fields:
            continue
        if meant := _closest_setting(name, cutoff=0.6):
            remedy = f"Did you mean {meant}?"
        else:
            remedy = f"The settings are: {', '.join(sorted(Settings.model_fields))}."
        if isinstance(values[name], dict):
            remedy = f"Settings stand at the top level, outside any table. {remedy}"
        raise InvalidInputError(f"{origin.format(name)} is not a setting.", remedy)
    return values


def _closest_setting(key: str, cutoff: float) -> str | None:
    name = key.upper().removeprefix(_PREFIX).lower()
    return next(iter(difflib.get_close_matches(name, Settings.model_fields, 1, cutoff)), None)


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
