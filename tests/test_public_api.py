"""The public names as a whole. `client/typed_program.py` checks their types, in `make lint`."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import griffe
import pytest
from pydantic import ByteSize, SecretStr

import stepwell
import stepwell.testing
from stepwell.config.settings import Settings
from stepwell.runtime.records import EventType
from tests.releases.surface.python import python_surface

ROOT = Path(__file__).parents[1]
MODULES = [stepwell, stepwell.testing]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_every_class_that_the_api_leads_to_can_be_imported():
    entries = [entry[1] for entry in python_surface(MODULES)]
    reached = {entry.removeprefix("class ") for entry in entries if entry.startswith("class ")}
    assert "TracedPassage" in reached
    assert reached - PUBLIC.keys() == set()


def test_every_public_name_method_and_field_has_a_docstring():
    package = griffe.load("stepwell", search_paths=[ROOT], allow_inspection=False)

    def is_documented(cls, name):
        source = package.modules_collection[f"{cls.__module__}.{cls.__name__}"]
        if inspect.isfunction(method := getattr(cls, name, None)):
            return method.__doc__
        return any(each[name].docstring for each in (source, *source.mro()) if name in each.members)

    missing = [name for name, value in PUBLIC.items() if not value.__doc__]
    for cls in filter(inspect.isclass, PUBLIC.values()):
        cls = Settings if cls is stepwell.ConnectSettings else cls
        source = package.modules_collection[f"{cls.__module__}.{cls.__name__}"]
        missing += [] if source.docstring or cls is Settings else [cls.__name__]
        for name in public(source.all_members) - {"model_config"}:
            missing += [] if is_documented(cls, name) else [f"{cls.__name__}.{name}"]
    assert missing == []


async def test_blocking_client_has_every_method_of_the_async_one_and_no_other():
    def compare(blocking, awaited):
        assert public(dir(blocking)) == public(dir(awaited))
        for name in public(dir(awaited)):
            member, twin = getattr(blocking, name), getattr(awaited, name)
            if inspect.ismethod(twin):
                assert member.__wrapped__ is twin.__func__
            else:
                compare(member, twin)

    settings = {"redis_url": "unix:///never/reached"}
    async with stepwell.connect(**settings) as awaited:
        with stepwell.connect_sync(**settings) as blocking:
            compare(blocking, awaited)


def test_connect_takes_every_setting_and_no_other():
    assert get_type_hints(stepwell.ConnectSettings).keys() == Settings.model_fields.keys()


@pytest.mark.parametrize("name", Settings.model_fields)
def test_argument_of_connect_has_the_type_of_its_setting(name):
    argument = get_type_hints(stepwell.ConnectSettings)[name]
    setting = Settings.model_fields[name].annotation
    if get_origin(argument) is Literal:
        assert all(Settings(**{name: choice}) for choice in get_args(argument))
    elif get_origin(setting) is dict:
        assert argument == Mapping[str, Mapping[str, object]]
    elif setting is ByteSize:
        assert argument == int | str
    elif setting in (Path, SecretStr | None):
        assert argument == setting | str
    else:
        assert argument == (Sequence[str] if setting == list[str] else setting)


def test_event_types_are_those_that_the_manual_lists():
    page = (ROOT / "docs/reference/events.md").read_text("utf-8")
    table = page.partition("| `type` |")[2].partition("\n\n")[0]
    first_column = " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == set(get_args(EventType))


def test_event_of_a_type_from_a_later_release_can_be_read():
    event = stepwell.Event(id=1, type="novel", at=0, step=None, task=None, data={})
    assert '"type":"novel"' in event.model_dump_json(warnings="error")


def test_trace_keeps_keys_from_a_later_release():
    call = {"name": "pay", "key": "k", "arguments": {}, "state": "done", "novel": 1}
    start = {"name": "a", "task": "t", "attempt": 1, "version": "v", "checkpoint": None}
    step = stepwell.Step(**start, started_at=0, effects=[call])
    assert step.model_dump(mode="json", warnings="error")["effects"] == [call]
