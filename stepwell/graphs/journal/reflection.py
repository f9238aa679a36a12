"""Looking into users' functions and objects, without running their code or changing them."""

import re
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from types import FunctionType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import Runtime
from pydantic import BaseModel

from stepwell.core.json.plain import declared_fields
from stepwell.graphs.private_api.tools_and_models import wrappers_of

SKILL_PACKAGE = re.compile(r"^_stepwell_\w+")

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ADDRESS = re.compile("url|base|endpoint|host|region|deployment|project")
_SENT_WITH_REQUESTS = ("headers", "params", "auth")


def unversioned(defined: Any) -> str:
    """Without the version's package, so that a run that moves to another keeps its journal."""
    module = re.sub(r"^_stepwell_\w+\.", "", defined.__module__ or "")
    # Our own modules may move between the release that records a call and one that replays it.
    module = "stepwell" if module.startswith("stepwell.") else module
    return f"{module}.{defined.__qualname__}"


@cache
def is_own(module: str) -> bool:
    """Whether it is the user's, and no installed library's."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    is_installed = not file or file.startswith(_LIBRARIES) or "-packages/" in file
    return not (is_installed or module.partition(".")[0] in ("stepwell", "__main__"))


def is_injected(value: object) -> bool:
    """Whether LangGraph hands it to a node or a tool, anew on every replay."""
    if isinstance(value, dict):
        return "configurable" in value and "callbacks" in value
    return isinstance(value, Runtime | ToolRuntime)


def closure_of(function: object) -> dict[str, Any]:
    variables = {}
    if isinstance(function, FunctionType):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            with suppress(ValueError):  # It has no value yet.
                variables[name] = cell.cell_contents
    return variables


def global_names(version: str) -> dict[int, str]:
    """By id, the objects that the skill's modules hold, and those of the user's other ones."""
    names: dict[int, str] = {}
    for module in _own_modules(version, len(sys.modules)):
        place = SKILL_PACKAGE.sub("", module)
        for name, held in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            wrapped = vars(held).get("__wrapped__", held) if type(held) is FunctionType else held
            for key in (id(held), id(wrapped)):
                names[key] = min(f"{place}:{name}", names.get(key, "\U0010ffff"))
    return names


def forget_modules() -> None:
    """Once some have been unloaded."""
    is_own.cache_clear()
    _own_modules.cache_clear()


@lru_cache(maxsize=64)
def _own_modules(version: str, loaded: int) -> list[str]:
    """`loaded` only renews the cache."""
    return [
        name
        for name in list(sys.modules)
        if is_own(name) and (version in name or not SKILL_PACKAGE.match(name))
    ]


def fields_of(value: Any) -> dict[str, Any] | None:
    """Of a dataclass or a pydantic model."""
    fields = declared_fields(value)
    if fields is not None and isinstance(value, BaseModel) and is_own(type(value).__module__):
        return fields | (value.__pydantic_private__ or {})
    return fields


def attributes_of(value: object) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {
        name: attribute
        for name, attribute in ((own or {}) | (slots or {})).items()
        if type(getattr(type(value), name, None)).__name__ != "cached_property"
    }


def parts_of(runnable: Runnable[Any, Any]) -> dict[str, Any]:
    """Without the schemas and the like that LangChain works out when they are first needed."""
    if isinstance(runnable, ToolNode):
        return {"tools": dict(runnable.tools_by_name), "wrappers": wrappers_of(runnable)}
    if (fields := fields_of(runnable)) is None:
        if is_own(type(runnable).__module__):
            return attributes_of(runnable)
        parts = ("name", "func", "afunc", "steps")
        return {name: part for name, part in vars(runnable).items() if name in parts}
    if isinstance(runnable, BaseTool):
        common = {*BaseTool.model_fields, *BaseTool.__private_attributes__} - {"name"}
        return {name: field for name, field in fields.items() if name not in common}
    return fields


def settings_of(model: Any) -> dict[str, Any]:
    """LangChain's own list leaves out which server is asked."""
    texts = ((name, field) for name, field in vars(model).items() if isinstance(field, str))
    listed = {name: value for name, value in model.asdict().items() if name != "_type"}
    return {name: text for name, text in texts if _ADDRESS.search(name)} | listed


def pickled_parts(value: object) -> list[Any]:
    """What pickle would store of it. Each library refuses with an error of its own."""
    if type(value).__module__ == "torch" and hasattr(value, "tolist"):
        return [value.tolist()]  # A tensor is pickled with its address.
    parts = value.__reduce_ex__(4)
    if isinstance(parts, str):
        return [parts]
    return [*parts[1:3], *(list(items or ()) for items in parts[3:5])]


def outline_of(value: object) -> dict[str, Any]:
    """What says which client or middleware this is, without the flags and pools that change."""
    outline: dict[str, Any] = {}
    for name, held in attributes_of(value).items():
        if type(held).__name__.lower() == "url":
            outline[name] = str(held)
        elif name.lstrip("_") in _SENT_WITH_REQUESTS:
            outline[name] = dict(held) if isinstance(held, Mapping) else held
        elif _is_telling(held):
            outline[name] = held
    return outline


def _is_telling(held: object) -> bool:
    if isinstance(held, str | bytes | int | BaseMessage | BaseLanguageModel | BaseTool):
        return not isinstance(held, bool | Enum)
    return is_own((held if isinstance(held, FunctionType) else type(held)).__module__ or "")
