"""Digests by which a call is known in another execution, which makes up other ids and times."""

import calendar
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from pydantic import BaseModel, PydanticUserError

from stepwell.graphs.journal.identity import Viewpoint, Walk
from stepwell.graphs.recorded import Likeness

_MONTH = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:]])
_WEEKDAY = "|".join([*calendar.day_name, *calendar.day_abbr])
_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
# Of the lengths that `secrets.token_urlsafe` and Nano ID give, and in mixed case unlike a name.
_TOKEN = r"(?<![_-])(?=[\w-]*[g-z])(?=.(?:[a-z\d_-]*[A-Z]){2})(?:[\w-]{21,22}|[\w-]{32}|[\w-]{43})"
_INITIALS = "".join({name[0] for name in f"{_MONTH}|{_WEEKDAY}".split("|")})
# Every form below starts so and few words do, which spares prose the trial of each form.
_MAY_START = rf"(?=[\w-])(?=[A-Za-z]*+\d|[A-Fa-f]{{6}}|(?a:[\w-]{{20}})|[{_INITIALS}])"

VARYING = re.compile(
    rf"""(?<![A-Za-z0-9]){_MAY_START}(?:
        [0-9A-Fa-f]{{8}}(?:-[0-9A-Fa-f]{{4}}){{3}}-[0-9A-Fa-f]{{12}}
      | \d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?
      | (?a:{_TOKEN})(?![_-])
      | \d\d?[./-]\d\d?[./-]\d{{4}} | \d{{4}}/\d\d/\d\d
      | (?:{_WEEKDAY})\ (?:{_MONTH})\ +\d\d?\ {_CLOCK}\ \d{{4}}
      | (?:(?:{_WEEKDAY}),?\ )?(?:(?:{_MONTH})\ +\d\d?,?|\d\d?\ (?:{_MONTH}))\ \d{{4}}
      | \d\d?:\d\d(?::\d\d)?\ [AP]M | {_CLOCK}
      | \d+\.\d{{5,}}(?:e-\d+)? | \d{{10}}\.\d+
      | [a-f]{{6,}} | [A-Za-z]{{20,}}
      | (?=[A-Za-z]*\d)[A-Za-z0-9]{{6,}}
    )(?![A-Za-z0-9])""",
    re.VERBOSE,
)
"""What may be an id or a time. Whether it is one shows only when two executions are compared."""

_MOST_VARYING = 48
_LONGEST_TEXT = 100_000
_DIGEST_CHARACTERS = 12


class _Masking(Walk):
    """Takes out the first `room` ids and times. Any further ones count as they are."""

    def __init__(self, viewpoint: Viewpoint, room: int) -> None:
        super().__init__(replace(viewpoint, sightings={}, large={}), with_ids=False)
        self.varying: list[str] = []
        self._room = room

    def digest(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            return super().digest(self._masked(self._portable(value)))
        if kind is float or (kind is int and abs(value) < 2**64):
            return self._masked(repr(value))
        taken, is_known = len(self.varying), id(value) in self._known
        digest = super().digest(_in_order(value))
        if len(self.varying) > taken and not is_known:
            self._known.pop(id(value), None)  # A recorded result has copies in place of one object.
        return digest

    def _steady(
        self, value: object, own_digest: str, sightings: Any, afresh: str | None = None
    ) -> str:
        """What other runs are doing with an object must not count."""
        return afresh or own_digest

    def _large(self, value: Any) -> str:
        return self._compound(value)

    def _list(self, items: list[Any]) -> str:
        return self._all("list", items)

    def _masked(self, text: str) -> str:
        room = self._room - len(self.varying)
        return VARYING.sub(self._take, text, room) if room and len(text) < _LONGEST_TEXT else text

    def _take(self, found: re.Match[str]) -> str:
        self.varying.append(found[0])
        return "\0"

    def _fields(self, label: str, fields: Mapping[Any, Any]) -> str:
        return super()._fields(label, dict(sorted(fields.items(), key=lambda it: str(it[0]))))


def _in_order(value: Any) -> Any:
    return sorted(value, key=repr) if isinstance(value, Set) else value


def likeness(viewpoint: Viewpoint, *values: object, room: int = _MOST_VARYING) -> Likeness:
    walk = _Masking(viewpoint, room)
    return Likeness(walk.digest(values)[:_DIGEST_CHARACTERS], walk.varying)


def parts_of_request(
    viewpoint: Viewpoint,
    model: BaseChatModel,
    prompts: Sequence[Sequence[BaseMessage]],
    options: Mapping[str, Any],
    walk: Walk,
) -> dict[str, Likeness]:
    """What a chat model is asked, in parts that people can be told of. No address is among them.

    `walk` has just been over the prompts, and so knows the digests of their messages.
    """
    messages = [message for prompt in prompts for message in prompt]
    # By class, since `isinstance` is slow for a model and a conversation may be long.
    system = {kind for kind in {*map(type, messages)} if issubclass(kind, SystemMessage)}
    rules = [message.text for message in messages if type(message) in system]
    said = [message for message in messages if type(message) not in system]
    # Earlier turns come from stored state, so only a template at their start can hold a new time.
    turn = next((at for at in reversed(range(len(said))) if isinstance(said[at], HumanMessage)), 0)
    earlier = walk.digest_again(said[1:turn])
    roles = "".join(message.type[0] for message in messages)
    sent = {name: _as_sent(option) for name, option in options.items()}
    return {
        "instructions": likeness(viewpoint, rules),
        "tools": likeness(viewpoint, sent.pop("tools", None), room=0),
        "messages": likeness(viewpoint, said[:1], said[max(turn, 1) :][::-1], earlier, [roles]),
        "model or options": likeness(viewpoint, model.asdict(), sent, room=0),
    }


def _as_sent(option: Any) -> Any:
    with suppress(PydanticUserError):
        if isinstance(option, type) and issubclass(option, BaseModel):
            return option.model_json_schema()
    return option
