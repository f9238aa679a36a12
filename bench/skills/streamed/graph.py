"""An agent that streams three replies, and calls a tool after each of the first two.

The model is scripted and takes no time. It lets other tasks run between its tokens, as a model
behind a socket does.
"""

import asyncio
import json
import secrets

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool

TOKENS = 200
TOOLS = ("search", "look_up")


@tool
async def search(query: str) -> str:
    """Search the web."""
    return secrets.token_hex(512)


@tool
def look_up(query: str) -> str:
    """Search the orders."""
    return secrets.token_hex(512)


def tokens_of(question, reply):
    """No two are alike, in one chat or in several."""
    return [f" {question}.{reply}.{place}" for place in range(TOKENS)]


class ScriptedModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        raise NotImplementedError("This model only streams.")

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        reply = sum(message.type == "tool" for message in messages)
        for token in tokens_of(messages[0].content, reply):
            await asyncio.sleep(0)
            yield ChatGenerationChunk(message=AIMessageChunk(token))
        arguments = json.dumps({"query": secrets.token_hex(16)})
        calls = [
            {"name": name, "args": arguments, "id": secrets.token_hex(12), "index": 0}
            for name in TOOLS[reply : reply + 1]
        ]
        usage = {"input_tokens": 1000, "output_tokens": TOKENS, "total_tokens": 1000 + TOKENS}
        last = AIMessageChunk(
            "", tool_call_chunks=calls, usage_metadata=usage, chunk_position="last"
        )
        yield ChatGenerationChunk(message=last)


graph = create_agent(ScriptedModel(), [search, look_up])
