"""An agent of deepagents whose subagent's payments a person reviews."""

from deepagents import create_deep_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from .ledger import Scripted, calling, note


@tool
def charge(what: str):
    """Take a payment."""
    return note(what)


cashier = {
    "name": "cashier",
    "description": "Takes payments.",
    "system_prompt": "Take payments.",
    "model": Scripted(replies=[calling(("charge", what)) for what in "abc"]),
    "tools": [charge],
    "interrupt_on": {"charge": True},
}
handover = {"name": "task", "args": {"description": "Go", "subagent_type": "cashier"}, "id": "1"}
model = Scripted(replies=[AIMessage("", tool_calls=[handover])])
graph = create_deep_agent(model, subagents=[cashier])
