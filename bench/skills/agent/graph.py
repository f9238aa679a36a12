"""An agent whose scripted model calls two tools, then replies. Each says a random kilobyte."""

import secrets

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


@tool
async def search(query: str) -> str:
    """Search the web."""
    return secrets.token_hex(512)


@tool
def look_up(query: str) -> str:
    """Search the orders."""
    return secrets.token_hex(512)


class ScriptedModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if messages[-1].type == "tool":
            reply = AIMessage(secrets.token_hex(512))
        else:
            calls = [
                {
                    "name": name,
                    "args": {"query": secrets.token_hex(16)},
                    "id": secrets.token_hex(12),
                }
                for name in ("search", "look_up")
            ]
            reply = AIMessage("", tool_calls=calls)
        # As a provider does. Estimating it would add to both sides, and hide journaling's share.
        reply.usage_metadata = {"input_tokens": 1000, "output_tokens": 500, "total_tokens": 1500}
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)


graph = create_agent(ScriptedModel(), [search, look_up])
