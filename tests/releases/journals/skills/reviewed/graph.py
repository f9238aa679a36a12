"""An agent of LangChain's whose payments a person reviews."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool

from .ledger import Scripted, calling, note


@tool
def mail(what: str):
    """Send a letter."""
    return note(what)


@tool
def charge(what: str):
    """Take a payment."""
    return note(what)


replies = [
    calling(("mail", "a")),
    calling(("charge", "b"), ("mail", "c")),
    calling(("charge", "d")),
]
review = HumanInTheLoopMiddleware({"charge": True})
graph = create_agent(Scripted(replies=replies), [mail, charge], middleware=[review])
