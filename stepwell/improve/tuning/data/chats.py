"""Chats in the JSON Lines form that OpenAI's fine-tuning, and most trainers, read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from stepwell.improve.tuning.data.examples import Line


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    weight: Literal[0, 1] = 1
    """0 on a reply that is context, and not to be learnt."""

    @property
    def is_taught(self) -> bool:
        return self.role == "assistant" and bool(self.weight and (self.content or self.tool_calls))

    def plain(self) -> dict[str, Any]:
        return self.model_dump(exclude={"weight"}, exclude_none=True)


class Chat(Line):
    example = (
        '{"messages": [{"role": "user", "content": "..."}, '
        '{"role": "assistant", "content": "..."}]}'
    )

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None

    @model_validator(mode="after")
    def _check_reply(self) -> Self:
        if not any(message.is_taught for message in self.messages[1:]):
            raise ValueError("it has no reply to learn from")
        return self

    @property
    def opening(self) -> str:
        """What the chat is held out by, so that its turns stay on one side of the split."""
        asked = (message for message in self.messages if message.role == "user")
        return next(asked, self.messages[0]).content or ""

    def turns(self) -> Iterator["Turn"]:
        plain = [message.plain() for message in self.messages]
        for at, message in enumerate(self.messages):
            if at and message.is_taught:
                yield Turn(plain[:at], plain[at], self.tools, self.opening)


@dataclass(frozen=True)
class Turn:
    """One reply, and all that the model saw before it."""

    prompt: list[dict[str, Any]]
    reply: dict[str, Any]
    tools: list[dict[str, Any]] | None
    opening: str
