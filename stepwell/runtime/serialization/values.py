"""The standard types that state may hold, each with its stored name and form."""

import re
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from io import BytesIO
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
)
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from langgraph.store.base import Item, SearchItem
from langgraph.types import Send
from pydantic import AnyHttpUrl, AnyUrl, FileUrl, HttpUrl, SecretBytes, SecretStr

from stepwell.graphs.private_api.names import DeltaSnapshot


class Form(NamedTuple):
    """How a type is stored: `reduce` gives simpler values, from which `restore` rebuilds it."""

    name: str
    reduce: Callable[[Any], Any]
    restore: Callable[[Any], Any]


_FACTORIES = {str(kind): kind for kind in (None, list, dict, set, int, float, str, bool)}


def _pairs(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [[key, value] for key, value in mapping.items()]


def _defaultdict(mapping: defaultdict[Any, Any]) -> list[Any]:
    if str(mapping.default_factory) not in _FACTORIES:
        raise ValueError("its default factory is not a built-in type")
    return [str(mapping.default_factory), _pairs(mapping)]


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _moment(moment: datetime | time) -> list[Any]:
    zone: tzinfo | None = moment.tzinfo
    if zone is not None and not isinstance(zone, ZoneInfo | timezone):
        zone = timezone(moment.utcoffset() or timedelta())  # Another library's: keep the offset.
    return [moment.replace(tzinfo=None).isoformat(), zone, moment.fold]


def _moment_form(kind: type[datetime | time]) -> Form:
    return Form(
        kind.__name__, _moment, lambda v: kind.fromisoformat(v[0]).replace(tzinfo=v[1], fold=v[2])
    )


def _timezone(zone: timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise ValueError("it was read from a file, and has no key")
    return zone.key


def _item_form(kind: type[Item]) -> Form:
    return Form(kind.__name__, kind.dict, lambda fields: kind(**fields))


def _save_array(array: Any) -> bytes:
    import numpy

    numpy.save(buffer := BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _load_array(data: bytes) -> Any:
    import numpy

    return numpy.load(BytesIO(data), allow_pickle=False)


_WRITTEN_AS_TEXT: list[type] = [
    *(Decimal, Fraction, complex, UUID, PurePosixPath, PureWindowsPath),
    *(IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network),
    *(AnyUrl, AnyHttpUrl, HttpUrl, FileUrl),
]

FORMS: dict[type, Form] = {
    **{kind: Form(kind.__name__, str, kind) for kind in _WRITTEN_AS_TEXT},
    **{kind: Form(kind.__name__, list, kind) for kind in (tuple, set, frozenset)},
    # Only an int or a dict that JSON cannot hold takes its form.
    int: Form("int", hex, lambda text: int(text, 16)),
    dict: Form("dict", _pairs, dict),
    OrderedDict: Form("OrderedDict", _pairs, OrderedDict),
    Counter: Form("Counter", _pairs, lambda pairs: Counter(dict(pairs))),
    defaultdict: Form("defaultdict", _defaultdict, lambda v: defaultdict(_FACTORIES[v[0]], v[1])),
    deque: Form("deque", lambda v: [list(v), v.maxlen], lambda v: deque(*v)),
    range: Form("range", lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
    bytes: Form("bytes", _base64, b64decode),
    bytearray: Form("bytearray", _base64, lambda text: bytearray(b64decode(text))),
    datetime: _moment_form(datetime),
    time: _moment_form(time),
    date: Form("date", date.isoformat, date.fromisoformat),
    timedelta: Form(
        "timedelta", lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)
    ),
    timezone: Form("timezone", _timezone, lambda v: timezone(*v)),
    ZoneInfo: Form("ZoneInfo", _zone_key, ZoneInfo),
    type(Path()): Form("Path", str, Path),
    re.Pattern: Form("Pattern", lambda v: [v.pattern, v.flags], lambda v: re.compile(*v)),
    SecretStr: Form("SecretStr", SecretStr.get_secret_value, SecretStr),
    SecretBytes: Form("SecretBytes", SecretBytes.get_secret_value, SecretBytes),
    Send: Form(
        "Send", lambda v: [v.node, v.arg, v.timeout], lambda v: Send(v[0], v[1], timeout=v[2])
    ),
    Item: _item_form(Item),
    SearchItem: _item_form(SearchItem),
    DeltaSnapshot: Form("DeltaSnapshot", lambda snapshot: snapshot.value, DeltaSnapshot),
}

# Not in FORMS, whose keys would need NumPy imported.
ARRAY = Form("ndarray", _save_array, _load_array)
ARRAY_SCALAR = Form("ndarray scalar", _save_array, lambda data: _load_array(data)[()])
