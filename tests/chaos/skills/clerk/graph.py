"""A LangChain agent that knows nothing of Stepwell. Its chat model is scripted."""

import asyncio
import json
import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from tests.chaos.acts import act, act_blocking, calling, new_receipt
from tests.chaos.ledger import note

SCRIPT = [
    [("send_email", "email"), ("send_email", "copy"), ("print_slip", "slip")],
    [("refund", "refund"), ("refund", "goodwill")],
    [],
]


@tool
async def send_email(name: str, seconds: float) -> str:
    """Send an email."""
    return await act(name, seconds)


@tool
def print_slip(name: str, seconds: float) -> str:
    """Print a packing slip."""
    return act_blocking(name, seconds)


@tool
def refund(name: str, seconds: float) -> str:
    """Pay money back."""
    return act_blocking(name, seconds)


def position(messages):
    """The job, the seconds that each call takes, and how many replies there have been."""
    return *json.loads(messages[0].content), sum(each.type == "ai" for each in messages)


class ScriptedModel(BaseChatModel):
    """Like a real one, it gives other words and other call ids each time that it is asked."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        job, seconds, turn = position(messages)
        calls = [
            {"name": name, "args": {"name": f"{job}/tool-{what}", "seconds": seconds}}
            for name, what in SCRIPT[turn]
        ]
        calls = [call | {"id": uuid.uuid4().hex} for call in calls]
        note("replied", f"{job}/reply-{turn}", words := new_receipt())
        return ChatResult(generations=[ChatGeneration(message=AIMessage(words, tool_calls=calls))])


@wrap_model_call
async def moderate(request, handler):
    """Takes time over a finished reply, so that a fault can land before its step ends."""
    job, seconds, turn = position(request.messages)
    response = await handler(request)
    note("received", name := f"{job}/reply-{turn}", response.result[0].content)
    with calling(name):
        await asyncio.sleep(seconds)
    return response


graph = create_agent(
    ScriptedModel(),
    [send_email, print_slip, refund],
    middleware=[moderate, HumanInTheLoopMiddleware({"refund": True})],
)
