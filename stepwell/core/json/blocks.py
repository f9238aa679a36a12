"""A long conversation in blocks, so that what was worked out about a block need not be again.

Steps may change a message in place, so neither its id nor its address says that it is the same.
A block is a copy, named by all that it holds. Making one takes a fraction of the time of any walk
over its messages, and a note on its name holds for every block that gets that name.
"""

import hashlib
import io
import pickle
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from pydantic import BaseModel

BLOCK = 64
"""A power of the number of ranges that stored lists are cut into, so a block is one range."""

_BLOCKS_NOTED = 8192
"""A block's notes take about 3 KB."""

_set = object.__setattr__


class Block:
    """An unchanging copy of some of LangChain's messages, which hold only built-in values."""

    def __init__(self, kinds: list[type[BaseModel]], pickled: bytes) -> None:
        self._kinds, self._pickled = kinds, pickled
        self.notes = _notes(hashlib.sha256(pickled).digest())
        """Shared by the whole process. So it takes digests and sizes, and never any content."""

    def messages(self) -> list[Any]:
        """New ones at each call."""
        _, fields, extras = pickle.loads(self._pickled)
        return list(map(new_model, self._kinds, fields, extras))

    def mentions(self, text: str) -> bool:
        """False only if no key or string of its messages contains `text`."""
        return text.encode(errors="surrogatepass") in self._pickled


def is_conversation(items: Sequence[Any]) -> bool:
    """Whether it is worth cutting into blocks."""
    return len(items) > BLOCK and _is_message(type(items[1]))  # The first may be a prompt's dict.


def in_blocks(items: Sequence[Any]) -> Iterator[Block | Sequence[Any]]:
    """Each `BLOCK` items in turn, as a block if they can be one."""
    for start in range(0, len(items), BLOCK):
        some = items[start : start + BLOCK]
        yield (len(some) == BLOCK and _copied(some)) or some


def new_model(kind: type[BaseModel], fields: dict[str, Any], extra: dict[str, Any] | None) -> Any:
    """As `model_construct`, in a third of its time, for a model that is given all its fields."""
    model = kind.__new__(kind)
    _set(model, "__dict__", fields)
    _set(model, "__pydantic_fields_set__", set(fields))
    _set(model, "__pydantic_extra__", extra)
    _set(model, "__pydantic_private__", None)
    return model


class _BuiltInsOnly(pickle.Pickler):
    """Unlike `==` and JSON, a pickle tells 1 from True and 1.0, and a list from a tuple."""

    def reducer_override(self, value: object) -> NoReturn:
        raise pickle.PicklingError


def _copied(messages: Sequence[Any]) -> Block | None:
    kinds = list(map(type, messages))
    if not all(map(_is_message, {*kinds})):
        return None
    names, fields = [kind.__name__ for kind in kinds], list(map(vars, messages))
    extras = [message.__pydantic_extra__ for message in messages]
    try:
        _BuiltInsOnly(pickled := io.BytesIO(), protocol=5).dump((names, fields, extras))
    except (pickle.PicklingError, RuntimeError):  # Also too deep, or changed by another thread.
        return None
    return Block(kinds, pickled.getvalue())


def _is_message(kind: type) -> bool:
    return kind.__module__.startswith("langchain_core.messages.") and issubclass(kind, BaseModel)


@lru_cache(_BLOCKS_NOTED)
def _notes(name: bytes) -> dict[Hashable, Any]:
    return {}
