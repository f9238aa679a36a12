import collections
import datetime as dt
import decimal
import fractions
import http
import ipaddress
import json
import math
import pathlib
import re
import sys
import uuid
from dataclasses import dataclass, make_dataclass
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core import messages
from langchain_core.documents import Document
from langchain_core.runnables import AddableDict
from langgraph.store.base import Item, SearchItem
from langgraph.types import Command, Interrupt, Overwrite, Send

from stepwell import InvalidInputError, Memory, Passage, Question, SkillError
from stepwell.core.memories import Provenance
from stepwell.runtime.serialization.classes import BUILT_IN
from stepwell.runtime.serialization.encryption import Cipher
from stepwell.runtime.serialization.serializer import MAX_BYTES, MAX_DEPTH, StateSerializer

NOW = dt.datetime(2026, 10, 25, 2, 30, tzinfo=dt.UTC)
MODELS = """
    import dataclasses, enum, subprocess, typing
    import pydantic
    from subprocess import Popen
    from stepwell.config.settings import Settings

    class Size(enum.IntEnum):
        SMALL = 1

    class Point(typing.NamedTuple):
        x: int

    @dataclasses.dataclass(frozen=True, slots=True)
    class Line:
        size: Size
        total: int = dataclasses.field(init=False, default=0)

    T = typing.TypeVar("T")

    class Box(pydantic.BaseModel, typing.Generic[T]):
        class Lid(enum.Enum):
            OPEN = "open"

        item: T
        lid: Lid = Lid.OPEN

    class Tags(pydantic.RootModel[list[str]]):
        pass

    class Order(pydantic.BaseModel, extra="allow"):
        id: int = pydantic.Field(alias="orderId")
        note: str = pydantic.Field("", exclude=True)
        anything: typing.Any = None
"""


def serializer(package=None, allowed=()):
    return StateSerializer(Cipher(None), package=package, allowed=allowed)


def round_trip(value, writer=None, reader=None):
    writer = writer or serializer()
    return (reader or writer).loads_typed(writer.dumps_typed(value))


def read(document, package=None):
    return serializer(package).loads_typed(("stepwell1", json.dumps(document).encode()))


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, -0.0, math.inf, -(2**64) - 1, "\ud83d\ude00\0\n", b"\xff", bytearray(b"a")),
        *((1, (2,)), {1}, frozenset({(1,)}), range(1, 9, 2), {1: "a", (1, 2): "b", None: "c"}),
        {"$": "tuple", "v": [1]},
        {"lc": 1, "type": "secret", "id": ["HOME"]},
        collections.deque([1], maxlen=3),
        collections.OrderedDict(b=1, a=2),
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        *(NOW, NOW.date(), NOW.timetz(), NOW.replace(tzinfo=None), dt.timedelta(-1, 2, 3)),
        NOW.replace(tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
        dt.timezone(dt.timedelta(hours=2), "EET"),
        *(decimal.Decimal("1.10"), fractions.Fraction(1, 3), 1 + 2j, uuid.UUID(int=7)),
        *(pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a"), re.compile("a+", re.I)),
        *(ipaddress.ip_address("::1"), ipaddress.ip_network("192.0.2.0/24")),
        *(pydantic.SecretStr("hush"), pydantic.HttpUrl("https://example.com/a")),
        messages.AIMessage("", tool_calls=[{"name": "f", "args": {"at": NOW}, "id": "1"}], odd=1),
        messages.AIMessageChunk([{"type": "text", "text": "hi"}]),
        messages.ToolMessage("done", tool_call_id="1", artifact=Document("text", id="d")),
        messages.RemoveMessage("1"),
        Send("step", {"a": (1,)}, timeout=3),
        Command(update={"a": 1}, goto=[Send("step", 1)], graph=Command.PARENT),
        *(Interrupt({"a": 1}, "id", response_schema={"type": "integer"}), Overwrite([1])),
        Item(value={}, key="k", namespace=("a",), created_at=NOW, updated_at=NOW),
        SearchItem(("a",), "k", {}, NOW, NOW, score=0.5),
        Memory(id="m", text="a", valid_from=NOW, provenance=Provenance(run="r")),
        Passage(text="a", source="b", metadata={"pages": (1, 2)}),
        numpy.float32(1.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_on_the_allow_list_comes_back_exactly(value):
    restored = round_trip(value)

    assert (type(restored), restored, repr(restored)) == (type(value), value, repr(value))


KEYS = st.text("$v\ud800\udc00\n\0é") | st.integers() | st.binary(max_size=3) | st.booleans()


@given(
    st.recursive(
        KEYS | st.none() | st.floats(allow_nan=False) | st.datetimes() | st.frozensets(KEYS),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    )
)
def test_any_nesting_of_standard_values_comes_back_equal(value):
    assert round_trip(value) == value


def test_values_without_a_useful_repr_or_equality_come_back_too():
    array = numpy.arange(6, dtype="float32").reshape(2, 3).T
    parsed = pydantic.TypeAdapter(dt.datetime).validate_python("2026-01-01T00:00+02:00")

    huge, nan, restored, moment = round_trip([10**5000, math.nan, array, parsed])

    assert huge == 10**5000 and math.isnan(nan)
    assert restored.dtype == array.dtype and restored.tolist() == array.tolist()
    assert moment.isoformat() == "2026-01-01T00:00:00+02:00"


def test_langchains_strings_and_dicts_come_back_plain():
    restored = round_trip([messages.AIMessage("hi").text, AddableDict(a=1)])

    assert [(type(value), value) for value in restored] == [(str, "hi"), (dict, {"a": 1})]


def test_no_two_built_in_types_share_a_stored_name():
    assert len({form.name for form in BUILT_IN.values()}) == len(BUILT_IN)


def test_skills_classes_become_those_of_the_running_version(publish):
    def sample(models):
        line = models.Line(models.Size.SMALL)
        object.__setattr__(line, "total", 5)
        held = [line, models.Point(1), models.Box[int](item=1), models.Tags(["a"])]
        return models.Order(orderId=1, note="excluded", anything=held, surplus=(1,))

    (old, old_models), (new, new_models) = publish(MODELS), publish(MODELS)

    restored = round_trip(sample(old_models), serializer(old), serializer(new))

    assert restored == sample(new_models)
    assert restored.model_fields_set == {"id", "note", "anything", "surplus"}
    assert type(restored.anything[1]) is new_models.Point
    assert restored.anything[0].size is new_models.Size.SMALL


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("del Order", "does not define it"),
        ("Order = Popen", "something else"),
        ("Order = Settings", "something else"),
        ("class Order(Order): owner: str", "owner: Field required"),
        ("class Order(Order): note: int", "note: Input should be a valid integer"),
    ],
)
def test_class_that_is_gone_or_no_longer_fits_is_an_error_naming_it(publish, change, reason):
    (old, models), (new, _) = publish(MODELS), publish(f"{MODELS}\n    {change}")

    with pytest.raises(SkillError, match=rf"shop\.models\.Order.*{reason}") as caught:
        round_trip([models.Order(orderId=1, note="private")], serializer(old), serializer(new))

    assert "private" not in str(caught.value) and "_stepwell" not in str(caught.value)


def test_class_that_gained_a_default_still_reads(publish):
    old, models = publish(MODELS)
    new, _ = publish(f"{MODELS}\n    class Order(Order): owner: str = 'nobody'")

    assert round_trip(models.Order(orderId=1), serializer(old), serializer(new)).owner == "nobody"


@pytest.mark.parametrize(
    "name",
    [
        "bystander:Thing",
        "bystander",
        "_stepwell.shop.missing:Thing",
        "_stepwell.shop.models:subprocess.CompletedProcess",
        "_stepwell..bystander:Thing",
    ],
)
def test_type_outside_the_allow_list_is_an_error_and_imports_nothing(publish, tmp_path, name):
    (tmp_path / "bystander.py").write_text("import enum\nclass Thing(enum.Enum): A = 1")
    package, _ = publish(MODELS)

    with pytest.raises(SkillError, match=re.split("[:.]", name)[-1]):
        read([{"$": name, "v": 1}], package)

    assert "bystander" not in sys.modules


@pytest.mark.parametrize("kind", ["pickle", "msgpack", "stepwell2"])
def test_other_formats_are_refused(kind):
    with pytest.raises(InvalidInputError, match=kind):
        serializer().loads_typed((kind, b"null"))


def test_librarys_class_needs_to_be_allowed():
    with pytest.raises(SkillError, match=r"http\.HTTPStatus cannot be stored.*state's schema"):
        round_trip(http.HTTPStatus.OK)

    allowing = serializer(allowed=[http.HTTPStatus])
    assert round_trip(http.HTTPStatus.OK, allowing) is http.HTTPStatus.OK
    with pytest.raises(SkillError, match=r"holds a http\.HTTPStatus"):
        round_trip(http.HTTPStatus.OK, allowing, serializer())


def test_value_that_could_not_be_read_back_is_refused_when_written(publish):
    package, models = publish(MODELS)
    spoiled = models.Order(orderId=1)
    spoiled.id = "one"
    namesake = make_dataclass("Line", ["size"])
    namesake.__module__ = models.__name__

    @dataclass
    class Local:
        __module__ = models.__name__

    for value, reason in [
        (spoiled, "id: Input should be a valid integer"),
        (Local(), "inside a function"),
        (namesake(1), "same name"),
        (object(), "not a pydantic model"),
        (print, "not a pydantic model"),
        (type("Ledger", (dict,), {})(), "not a pydantic model"),
        (collections.defaultdict(lambda: 1), "default factory"),
        (numpy.array([object()]), "(?i)object arrays"),
    ]:
        with pytest.raises(SkillError, match=reason):
            serializer(package).dumps_typed({"nested": [value]})


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: (v,), Overwrite])
def test_nesting_is_accepted_up_to_the_limit(wrap):
    assert round_trip(nested(MAX_DEPTH, wrap)) == nested(MAX_DEPTH, wrap)
    with pytest.raises(SkillError, match="nested more than 128 levels"):
        round_trip(nested(MAX_DEPTH + 1, wrap))


def test_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)

    with pytest.raises(SkillError, match="contains itself"):
        round_trip(loop)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "a" * (MAX_BYTES + 1),
        lambda: ["a" * 2**20] * 10**6,
        lambda: nested(100, lambda value: [value, value]),
        lambda: "\0" * (MAX_BYTES // 5),
    ],
)
def test_value_past_the_size_limit_is_refused(make):
    with pytest.raises(SkillError, match="limit of 64 MiB"):
        serializer().dumps_typed(make())


def test_typed_form_is_sealed_with_the_key():
    sealing = StateSerializer(Cipher(pydantic.SecretStr("k" * 16)))

    assert b"receipt" not in sealing.dumps_typed({"receipt": 1})[1]
    assert round_trip({"receipt": 1}, sealing) == {"receipt": 1}


@pytest.mark.parametrize("module", ["stepwell.runtime.records", "stepwell.somewhere.earlier"])
def test_class_of_ours_is_read_whichever_module_it_was_stored_from(module):
    asked = {"id": "q", "kind": "ask", "value": 1, "run": "r", "step": "s", "asked_at": NOW}
    question = Question(**asked, answer_schema=None, deadline=None)
    ours = serializer(allowed=[Question])
    kind, stored = ours.dumps_typed(question)

    earlier = stored.replace(b'"stepwell:Question"', f'"{module}:Question"'.encode())

    assert earlier != stored
    assert ours.loads_typed((kind, earlier)) == question


def test_stored_error_holds_no_part_of_a_secret_that_lies_across_its_cut(monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "correct-horse-battery-staple")

    stored = round_trip(OSError("." * 9975 + " correct-horse-battery-staple"))

    assert stored.endswith(" [secret]')")
