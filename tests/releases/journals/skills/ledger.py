"""The outside world, as files in the worker's folder. Each skill is published with a copy."""

import asyncio
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from stepwell import current_run


def _ledger():
    return Path(f"{current_run().user}.ledger")


def noted(what):
    lines = _ledger().read_text().splitlines() if _ledger().exists() else []
    return sum(line.partition(" #")[0] == what for line in lines)


def note(what):
    """Gives the line that it wrote, which no other call gets: "a", then "a #2"."""
    line = f"{what} #{earlier + 1}" if (earlier := noted(what)) else what
    with _ledger().open("a") as ledger:
        ledger.write(f"{line}\n")
    return line


def is_upgraded():
    return Path("upgraded").exists()


async def overtake(*, is_first):
    """The branch that came first before the upgrade comes last after it."""
    await asyncio.sleep(0.2 if is_first == is_upgraded() else 0)


def calling(*calls):
    """A model's message. Each call is the name of a tool and its one argument."""
    listed = [
        {"name": name, "args": {"what": what}, "id": f"{name}-{what}-{at}"}
        for at, (name, what) in enumerate(calls)
    ]
    return AIMessage("", tool_calls=listed)


class Scripted(BaseChatModel):
    """Gives these replies in turn, and then the results of its tools."""

    replies: list[AIMessage]

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        note("model")
        results = AIMessage(", ".join(each.text for each in messages if each.type == "tool"))
        reply = [*self.replies, results][sum(each.type == "ai" for each in messages)]
        return ChatResult(generations=[ChatGeneration(message=reply.model_copy())])
