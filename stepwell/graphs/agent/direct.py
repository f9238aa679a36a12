"""`call_tool`: a graph's way to the tools that an agent would have under the same grants."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from stepwell.core.errors import GrantError, ToolError, describe
from stepwell.core.json.plain import plain
from stepwell.core.json.schemas import misfit
from stepwell.core.json.tool_results import error_in, parsed
from stepwell.graphs.agent.calls import NOT_THE_TOOLS_FAULT, verdict_on
from stepwell.graphs.agent.tools.tool import as_text, result_limit
from stepwell.graphs.agent.tools.toolbox import Toolbox
from stepwell.graphs.journal.attempt import current_attempt
from stepwell.graphs.loading.importing import LoadedSkill
from stepwell.skills.reading.names import suggestion

_GAP = re.compile(r"\n\[\.\.\. cut from [\d,]+ (?:characters|bytes) \.\.\.\]\n")

_open: dict[tuple[asyncio.AbstractEventLoop, str], list[Toolbox]] = defaultdict(list)
"""By loop and version, the toolboxes whose lifespans are open."""


def with_tools(skill: LoadedSkill) -> LoadedSkill:
    toolbox = Toolbox(skill)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        key = (asyncio.get_running_loop(), skill.folder.digest)
        async with AsyncExitStack() as stack:
            if skill.lifespan:
                await stack.enter_async_context(skill.lifespan())
            await stack.enter_async_context(toolbox.lifespan())
            _open[key].append(toolbox)
            try:
                yield
            finally:
                _open[key].remove(toolbox)
                if not _open[key]:
                    del _open[key]

    return replace(skill, lifespan=lifespan)


async def call_tool(name: str, /, **arguments: object) -> Any:
    """Call a tool that `skill.toml` grants, as an effect, after approval if the grant asks for it.

    It gives the result's text, or the JSON object or list that this holds. A tool that raises, or
    returns `Error: ...` or an object with an `error`, raises `ToolError`. So does a failed script.
    """
    attempt = current_attempt("call_tool()")
    host, arguments = attempt.host, plain(arguments)
    toolboxes = _open.get((attempt.progress.loop, host.run.version))
    skills = [g.removeprefix("skills/") for g in host.manifest.tools if g.startswith("skills/")]
    tools = await toolboxes[0].tools(attempt, skills) if toolboxes else {}
    if (tool := tools.get(name)) is None:
        raise attempt.error(
            f"it is granted no tool {name!r}.{suggestion(name, tools)}",
            "Add it under [tools] in skill.toml and publish again.",
            GrantError,
        )
    step = attempt.sampled_as.removesuffix(f"/{name}")  # The step may be named for its tool.
    host.drift_sample.relied_on(f"{step}/{name}", tool.parameters)
    if fault := misfit(arguments, tool.checkable_parameters):
        raise attempt.error(
            f"the arguments do not fit the tool {name!r}: {fault}.", "Correct them."
        )
    if tool.needs_approval(arguments):
        verdict = verdict_on(tool, arguments)
        if verdict["action"] == "reject":
            reason = verdict.get("reason", "")
            raise attempt.error(f"a person rejected the call of {name!r}. {reason}".strip())
        arguments = verdict.get("arguments", arguments)
    try:
        text = as_text(await tool.call(**arguments), result_limit())
    except NOT_THE_TOOLS_FAULT:
        raise
    except Exception as error:
        raise ToolError(describe(error)) from error
    if (failure := error_in(text)) is not None:
        raise ToolError(failure, parsed(failure))
    if len(text) > result_limit() // 16 and _GAP.search(text):
        raise attempt.error(
            f"the tool {name!r} was called, and its result was too long to keep whole.",
            "Have it return less, such as one page.",
        )
    return parsed(text)
