"""The requests that concern store items. Values and filters travel as `values.encode` text."""

from typing import Annotated

from pydantic import Field

from stepwell.memory.wire import Message, Name

MAX_VALUE_CHARACTERS = 4 * 2**20

PAGE_CHARACTERS = 2 * MAX_VALUE_CHARACTERS
"""A search's reply ends with the item that brings its values to this. The client asks again."""

Key = Annotated[str, Field(max_length=4096)]
Namespace = Annotated[tuple[Name, ...], Field(max_length=32)]


class InSpace(Message):
    tenant: Name
    user: Name | None
    """None is the tenant's own space, which no user's overlaps."""

    namespace: Namespace


class Get(InSpace):
    key: Key
    refresh: bool


class Put(InSpace):
    key: Key
    value: str | None = Field(max_length=MAX_VALUE_CHARACTERS)
    """None deletes."""

    text: str | None
    """What a search by query finds it by."""

    ttl_minutes: float | None = Field(gt=0)


class Search(InSpace):
    filter: str | None
    query: str | None = Field(max_length=100_000)
    limit: int = Field(ge=0)
    offset: int = Field(ge=0)
    refresh: bool


class Found(Message):
    namespace: tuple[str, ...]
    key: str
    value: str
    created: float
    updated: float
    score: float | None = None
