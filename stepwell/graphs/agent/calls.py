"""One call of a tool: its approval, and what the model is told of it."""

from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.errors import GraphBubbleUp

from stepwell.core.errors import FencedError, GrantError, SkillError, UnavailableError, describe
from stepwell.core.json.tool_results import error_in
from stepwell.core.secrets import masked
from stepwell.graphs.agent.tools.activation import Offer
from stepwell.graphs.agent.tools.tool import Arguments, Tool, as_text
from stepwell.graphs.journal.attempt import Attempt
from stepwell.graphs.journal.effect_calls import tool_call_id
from stepwell.graphs.journal.kinds.pauses import ask

# These are for an operator to mend. A model could only try to talk its way round them.
NOT_THE_TOOLS_FAULT = (GraphBubbleUp, FencedError, GrantError, SkillError, UnavailableError)
_CHOICES = (
    'Answer {"action": "approve"}, {"action": "edit", "arguments": {...}} or '
    '{"action": "reject", "reason": "..."}.'
)


async def perform(attempt: Attempt, tool: Tool, call: ToolCall) -> dict[str, Any]:
    """The step's update."""
    drift_sample = attempt.host.drift_sample
    attempt.sampled_as = step = f"{attempt.step.name}/{tool.name}"  # Its steps are all alike.
    drift_sample.ran(step)
    drift_sample.relied_on(step, tool.parameters)
    arguments, preface = call["args"], ""
    if tool.needs_approval(arguments):
        verdict = verdict_on(tool, arguments)
        if verdict["action"] == "reject":
            refusal = (
                f"A person rejected this call, and it was not made. {verdict.get('reason', '')}"
            )
            return {"messages": [result_of(call, refusal.strip(), failed=True)]}
        if verdict["action"] == "edit":
            arguments = verdict["arguments"]
            preface = f"A person changed the arguments to {as_text(arguments)}. The result:\n"
    tool_call_id.set(call["id"])  # In the step's own context.
    try:
        result = await tool.call(**arguments)
    except NOT_THE_TOOLS_FAULT:
        raise
    except Exception as error:  # noqa: BLE001 - the skill's instructions say what to do about it
        told = f"{preface}Error: {masked(describe(error))}"
        return {"messages": [result_of(call, told, failed=True)]}
    if isinstance(result, str) and error_in(result) is not None:
        drift_sample.met(step, None)
    if isinstance(result, Offer):
        return {"messages": [result_of(call, str(result))], "offered": result.skills}
    return {"messages": [result_of(call, preface + as_text(result))]}


def result_of(call: ToolCall, text: str, *, failed: bool = False, **details: Any) -> ToolMessage:
    status = "error" if failed else "success"
    return ToolMessage(
        as_text(text), tool_call_id=call["id"], name=call["name"], status=status, **details
    )


def verdict_on(tool: Tool, given: Arguments) -> dict[str, Any]:
    question = {
        "tool": tool.name,
        "arguments": given,
        "message": f"May {tool.name} be called with these arguments? {_CHOICES}",
    }
    # With an id of its own, the references inside the tool's schema still resolve.
    arguments = tool.checkable_parameters | {"$id": "urn:stepwell:arguments"}
    schema = {
        "type": ["object", "boolean"],
        "properties": {
            "action": {"enum": ["approve", "edit", "reject"]},
            "arguments": arguments,
            "reason": {"type": "string"},
        },
        "required": ["action"],
        "additionalProperties": False,
        "if": {"properties": {"action": {"const": "edit"}}},
        "then": {"required": ["arguments"]},
        # Whoever approves and also gives arguments must not have the model's own run instead.
        "dependentSchemas": {"arguments": {"properties": {"action": {"const": "edit"}}}},
    }
    answer = ask(question, schema=schema)
    return answer if isinstance(answer, dict) else {"action": "approve" if answer else "reject"}
