"""The functions of a skill's `tools.py`."""

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from stepwell.core.errors import SkillError
from stepwell.graphs.agent.tools.tool import Tool, as_effect, tool_name
from stepwell.graphs.journal.kinds.known_tools import is_marked, nature_of
from stepwell.graphs.loading.importing import LoadedSkill, blaming
from stepwell.skills.reading.manifest import access_to
from stepwell.skills.reading.source import TOOLS


def function_tools(skill: LoadedSkill) -> dict[str, Tool]:
    """The granted ones, by the name that they are granted under."""
    if TOOLS not in skill.folder.entry_modules:
        return {}
    tools = {}
    for name, found in _public(skill.module("tools")):
        if access := access_to(name, skill.folder.manifest):
            with blaming(skill.folder.name, skill.root, f"cannot offer the tool {name!r}"):
                tools[name] = _tool(name, found, skill.folder.name, asks=access == "ask")
    return tools


def _public(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """A function that the module only imports is not the skill's to offer."""
    for name, value in vars(module).items():
        if name.startswith("_"):
            continue
        if isinstance(value, BaseTool):
            yield value.name, value
        elif inspect.isfunction(value) and value.__module__ == module.__name__:
            yield name, value


def _tool(name: str, found: Any, skill: str, *, asks: bool) -> Tool:
    tool = found if isinstance(found, BaseTool) else _structured(name, found)
    spec = convert_to_openai_tool(tool)["function"]
    declared = getattr(tool.args_schema, "model_fields", {})
    if injected := declared.keys() - tool.args.keys():
        raise SkillError(
            f"Skill {skill!r}: the tool {tool.name!r} wants {min(injected)!r} injected.",
            "Remove that parameter; stepwell.current_run() gives the run's user.",
        )

    async def call(**arguments: Any) -> Any:
        return await tool.ainvoke(arguments)

    # Effects do not nest, and one that is marked already says whether it is idempotent.
    is_safe = nature_of(tool, None) == "repeatable"
    return Tool(
        tool_name(tool.name),
        spec.get("description", ""),
        # Or else a misspelt `dry_run` would be dropped without a word.
        {"additionalProperties": False} | spec["parameters"],
        call if is_marked(tool) else as_effect(tool.name, call, idempotent=is_safe),
        lambda _: asks,
    )


def _structured(name: str, function: Any) -> BaseTool:
    """Named as it is granted: under `__name__`, an alias would replace a tool that asks."""
    body = "coroutine" if inspect.iscoroutinefunction(function) else "func"
    description = inspect.getdoc(function) or name
    return StructuredTool.from_function(**{body: function}, name=name, description=description)
